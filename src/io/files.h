// What the readers and writers of all formats share.
#pragma once

#include <string_view>
#include <vector>

#include "base/fail.h"
#include "rondel/internal/text.h"
#include "rondel/io.h"

namespace rondel {

// A file's contents, as pieces in order, so that saving need not join them in memory first.
using Pieces = std::vector<Storage>;

// The one way that Rondel saves a file. If `backup` is given, the old file is moved there.
void save_pieces(const std::filesystem::path& path, const Pieces& pieces,
                 const std::filesystem::path& backup = {});

// Concatenates the pieces.
Storage joined_pieces(const Pieces& pieces);

// All of a file: read into private memory, or mapped if `options.copy` is false.
Storage read_bytes(const std::filesystem::path& path, const LoadOptions& options);

// Returns parse(bytes), and puts the path in front of its errors.
template <class Parse>
auto load_with(const Parse& parse, const std::filesystem::path& path, const LoadOptions& options) {
  const Storage bytes = read_bytes(path, options);
  try {
    return parse(bytes);
  } catch (const Error& error) {
    fail(path_text(path), ": ", error.what());
  }
}

// A private copy of `count` bytes, which a writer of the file cannot change under the parser. `what` names
// them in the error if the file ends first.
std::string copy_text(const Storage& bytes, int64_t begin, uint64_t count, std::string_view what);
// Reads an unsigned integer of `size` bytes. `what` is as for copy_text.
uint64_t read_little_endian(const Storage& bytes, int64_t begin, int size, std::string_view what);
// The low `size` bytes of `value`.
std::string little_endian(uint64_t value, int size);

// Throws for a file that is not of `format`. The message says what the file is instead, if its first bytes
// tell, and otherwise gives `reason`.
[[noreturn]] void fail_as_other_format(const Storage& bytes, std::string_view format,
                                       std::string_view reason);

// `bytes` itself, or a copy if a tensor of `dtype` cannot start at its address.
Storage aligned_for(DType dtype, const Storage& bytes);

// A copy of the text, as a piece of a file.
Storage piece_of(std::string_view text);
// The tensor's values as a piece of a file: row-major and on the host.
Storage piece_of(const Tensor& tensor);

Pieces npy_pieces(const Tensor& tensor);
Pieces safetensors_pieces(const TensorFile& file);

}  // namespace rondel
