#include "csv/date_format.h"

#include <date/date.h>

#include <sstream>

#include "support/text.h"

namespace rondel::cli {
namespace {

// The date library reads as many digits as a width such as the 4 of %4Y allows, even if they overflow an int.
void check_field_widths(const std::string& format) {
  for (size_t at = format.find('%'); at < format.size(); at = format.find('%', at + 2)) {
    const std::string width = format.substr(at + 1, format.find_first_not_of("0123456789", at + 1) - at - 1);
    const double digits = number_in(width).value_or(0);
    if (!width.empty() && (digits < 1 || digits > 4))
      fail("the date format ", excerpt(format), " has a field of width ", excerpt(width),
           ", expected 1 to 4");
  }
}

}  // namespace

std::optional<Moment> moment_by_format(const std::string& cell, const std::string& format) {
  check_field_widths(format);
  date::fields<std::chrono::microseconds> fields;
  fields.has_tod = true;
  std::chrono::minutes offset = std::chrono::minutes::min();
  std::string zone;
  // The library wants a day, which a format for months lacks.
  for (const auto& [text, pattern] : {std::pair(cell, format), {cell + " 1", format + " %d"}}) {
    std::istringstream stream(text);
    // After a field fails to match, the library would go on to compute with values that it has not read.
    stream.exceptions(std::ios::failbit);
    try {
      date::from_stream(stream, pattern.c_str(), fields, &zone, &offset);
    } catch (const std::ios::failure&) {
      continue;
    }
    if (stream.rdbuf()->sgetc() != EOF || !fields.ymd.ok()) continue;
    const auto time = date::sys_days(fields.ymd).time_since_epoch() + fields.tod.to_duration();
    return Moment{std::chrono::duration<double>(time).count(),
                  offset == std::chrono::minutes::min() ? std::nullopt : std::optional<int>(offset.count())};
  }
  return {};
}

}  // namespace rondel::cli
