#include "io/files.h"

#include <algorithm>

#include "rondel/internal/dtype_info.h"
#include "rondel/internal/file_bytes.h"
#include "system/saving.h"

namespace rondel {

static_assert(std::endian::native == std::endian::little, "files are mapped as they lie");

void save_pieces(const std::filesystem::path& path, const Pieces& pieces,
                 const std::filesystem::path& backup) {
  const auto write = [&](const system::File& file) {
    for (const Storage& piece : pieces) {
      const std::shared_ptr<std::byte> bytes = piece.hold();
      file.write(bytes.get(), piece.nbytes());
    }
  };
  system::save_file(path, write, backup);
}

void save_bytes(const std::filesystem::path& path, const std::function<std::string_view()>& next) {
  system::save_file(path, [&](const system::File& file) {
    for (std::string_view piece = next(); !piece.empty(); piece = next())
      file.write(reinterpret_cast<const std::byte*>(piece.data()), std::ssize(piece));
  });
}

void check_can_save(const std::filesystem::path& path) { system::check_can_save(path); }

void save_bytes(const std::filesystem::path& path, const Storage& bytes) {
  save_pieces(path, {bytes.to(kCpu)});
}

Storage joined_pieces(const Pieces& pieces) {
  int64_t size = 0;
  for (const Storage& piece : pieces) size = checked_add(size, piece.nbytes());
  Storage whole(size);
  int64_t end = 0;
  for (const Storage& piece : pieces) {
    whole.slice(end, end + piece.nbytes()).copy_from(piece);
    end += piece.nbytes();
  }
  return whole;
}

Storage read_bytes(const std::filesystem::path& path, const LoadOptions& options) {
  if (!options.copy) return Storage::from_file(path);
  const system::File file = system::File::open(path, false);
  Storage bytes(file.size());
  file.read(bytes.data(), bytes.nbytes());
  return bytes;
}

std::string copy_text(const Storage& bytes, int64_t begin, uint64_t count, std::string_view what) {
  if (count > static_cast<uint64_t>(bytes.nbytes() - begin)) {
    fail("the file is cut short: it has ", bytes.nbytes(), " bytes, and ", what, " needs ", count,
         " from byte ", begin);
  }
  std::string text(count, '\0');
  const auto size = static_cast<int64_t>(count);
  Storage::borrow(text.data(), size).copy_from(bytes.slice(begin, begin + size));
  return text;
}

uint64_t read_little_endian(const Storage& bytes, int64_t begin, int size, std::string_view what) {
  uint64_t value = 0;
  copy_text(bytes, begin, size, what).copy(reinterpret_cast<char*>(&value), size);
  return value;
}

std::string little_endian(uint64_t value, int size) {
  return {reinterpret_cast<const char*>(&value), static_cast<size_t>(size)};
}

void fail_as_other_format(const Storage& bytes, std::string_view format, std::string_view reason) {
  const FileFormat actual = format_of(bytes);
  // A safetensors file with a bad header is still one, and `reason` says what is wrong with it.
  const bool is_plain =
      actual != FileFormat::other && !(actual == FileFormat::safetensors && format == "safetensors");
  fail("not a ", format, " file: ", is_plain ? describe(actual) : reason);
}

Storage aligned_for(DType dtype, const Storage& bytes) {
  return reinterpret_cast<uintptr_t>(bytes.data()) % dtype_info(dtype).word_size() == 0 ? bytes
                                                                                        : bytes.clone();
}

Storage piece_of(std::string_view text) { return Storage::from_buffer(std::as_bytes(std::span(text))); }

Storage piece_of(const Tensor& tensor) {
  const Tensor dense = tensor.to(kCpu).contiguous();
  const int64_t begin = dense.offset() * item_size(dense.dtype());
  return dense.storage().slice(begin, begin + dense.nbytes());
}

}  // namespace rondel
