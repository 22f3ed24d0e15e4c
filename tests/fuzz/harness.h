// What every reader must do with any bytes: throw rondel::Error, or give what saves and loads unchanged.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "io/files.h"

namespace rondel::testing {

inline std::string joined(const Pieces& pieces) {
  std::string bytes;
  for (const Storage& piece : pieces) bytes += copy_text(piece, 0, piece.nbytes(), "");
  return bytes;
}

// Mutations seldom keep a length in step with its header, so an input of the form "!HEADER|DATA" is given the
// right one, after `magic`. Any other is the file itself.
template <class Parse, class Write>
int fuzz(std::string input, const std::string& magic, int length_size, const Parse& parse,
         const Write& write) {
  if (const size_t end = input.rfind('|'); input.starts_with('!') && end != std::string::npos) {
    input = magic + little_endian(end - 1, length_size) + input.substr(1, end - 1) + input.substr(end + 1);
  }
  std::optional<decltype(parse(Storage()))> loaded;
  try {
    loaded = parse(piece_of(input));
  } catch (const Error&) {
    return 0;
  }
  const std::string saved = joined(write(*loaded));
  if (joined(write(parse(piece_of(saved)))) != saved) std::abort();
  return 0;
}

}  // namespace rondel::testing
