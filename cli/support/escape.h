// Names come from untrusted files, so they are escaped for each output format.
#pragma once

#include <string>
#include <string_view>

namespace rondel::cli {

// The text with a "?" for each control character, and for each byte that is not UTF-8.
std::string printable(std::string_view text);
// The text as a CSV cell: quoted if need be, and never read as a formula by a spreadsheet.
std::string csv_text(std::string_view text);

// The text with XML's special characters escaped.
std::string xml_text(std::string_view text);

}  // namespace rondel::cli
