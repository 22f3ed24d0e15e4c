// What the readers and writers of all formats share.
#pragma once

#include <string_view>
#include <vector>

#include "base/fail.h"
#include "rondel/io.h"

namespace rondel {

// A file's contents, in order.
using Pieces = std::vector<Storage>;

// The one way that Rondel saves a file.
void save_pieces(const std::filesystem::path& path, const Pieces& pieces);

Storage joined_pieces(const Pieces& pieces);

Storage read_bytes(const std::filesystem::path& path, const LoadOptions& options);

// Returns parse(bytes), and puts the path in front of its errors.
template <class Parse>
auto load_with(const Parse& parse, const std::filesystem::path& path, const LoadOptions& options) {
  const Storage bytes = read_bytes(path, options);
  try {
    return parse(bytes);
  } catch (const Error& error) {
    fail(path.string(), ": ", error.what());
  }
}

// A private copy of `count` bytes, which a writer of the file cannot change under the parser. `what` names
// them if the file ends first.
std::string copy_text(const Storage& bytes, int64_t begin, uint64_t count, std::string_view what);
uint64_t read_little_endian(const Storage& bytes, int64_t begin, int size, std::string_view what);
std::string little_endian(uint64_t value, int size);

// For a file that is not of `format`. Says what it is instead, if that is plain.
[[noreturn]] void fail_as_other_format(const Storage& bytes, std::string_view format,
                                       std::string_view reason);

// `bytes` itself, or a copy if a tensor of `dtype` cannot start at its address.
Storage aligned_for(DType dtype, const Storage& bytes);

Storage piece_of(std::string_view text);
// The values, row-major and on the host.
Storage piece_of(const Tensor& tensor);

Pieces npy_pieces(const Tensor& tensor);
Pieces safetensors_pieces(const TensorFile& file);

}  // namespace rondel
