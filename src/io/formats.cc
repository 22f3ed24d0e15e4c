// Telling a file's format from its first bytes, for every reader in the library and in the command.
#include <algorithm>

#include "io/files.h"
#include "rondel/internal/file_bytes.h"

namespace rondel {
namespace {

using namespace std::string_view_literals;

struct Signature {
  FileFormat format;
  size_t offset;
  std::string_view bytes;
};

// safetensors comes first, since it starts with a 64-bit length whose low bytes may look like any signature.
// It is recognised by the length's four high bytes, which are zero, and the brace that opens its JSON.
constexpr Signature kSignatures[] = {{FileFormat::safetensors, 4, "\0\0\0\0{"sv},
                                     {FileFormat::npy, 0, "\x93NUMPY"},
                                     {FileFormat::zip, 0, "PK\3\4"},
                                     {FileFormat::git_lfs_pointer, 0, "version https://git-lfs"},
                                     {FileFormat::utf16_text, 0, "\xFF\xFE"},
                                     {FileFormat::utf16_text, 0, "\xFE\xFF"}};
constexpr int64_t kLongestSignature = 32;

}  // namespace

FileFormat format_of(std::string_view start) {
  for (const auto& [format, offset, bytes] : kSignatures) {
    if (start.size() > offset && start.substr(offset).starts_with(bytes)) return format;
  }
  return start.empty() ? FileFormat::empty : FileFormat::other;
}

FileFormat format_of(const Storage& bytes) {
  return format_of(copy_text(bytes, 0, std::min(bytes.nbytes(), kLongestSignature), ""));
}

std::string_view describe(FileFormat format) {
  switch (format) {
    case FileFormat::empty:
      return "it is empty";
    case FileFormat::npy:
      return "it is a .npy file";
    case FileFormat::safetensors:
      return "it is a safetensors or .rondel file";
    case FileFormat::zip:
      return "it is a zip archive, as torch.save, numpy.savez, Excel and Word write";
    case FileFormat::git_lfs_pointer:
      return "it is a Git LFS pointer; run git lfs pull";
    case FileFormat::utf16_text:
      return "it is UTF-16 text";
    case FileFormat::other:
      break;
  }
  return {};
}

}  // namespace rondel
