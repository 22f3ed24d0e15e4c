#include "io/files.h"

#include <algorithm>

#include "base/system_files.h"

namespace rondel {

static_assert(std::endian::native == std::endian::little, "files are mapped as they lie");

void save_pieces(const std::filesystem::path& path, const Pieces& pieces) {
  system::replace_file(path, [&](const system::File& file) {
    for (const Storage& piece : pieces) {
      const std::shared_ptr<std::byte> bytes = piece.hold();
      file.write(bytes.get(), piece.nbytes());
    }
  });
}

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
  const std::string start = copy_text(bytes, 0, std::min<int64_t>(bytes.nbytes(), 32), "");
  if (start.empty()) reason = "it is empty";
  if (start.starts_with("PK\3\4")) reason = "it is a zip archive, as torch.save and numpy.savez write";
  if (start.starts_with("\x93NUMPY")) reason = "it is a .npy file";
  if (start.starts_with("version https://git-lfs")) reason = "it is a Git LFS pointer; run git lfs pull";
  fail("not a ", format, " file: ", reason);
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
