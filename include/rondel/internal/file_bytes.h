// Files as bytes in memory: telling their format, making them, and saving them safely.
#pragma once

#include <functional>

#include "rondel/io.h"

namespace rondel {

enum class FileFormat : uint8_t { empty, npy, safetensors, zip, git_lfs_pointer, utf16_text, other };

// Tells the format from the first bytes alone. A .rondel file is safetensors; ONNX, audio and UTF-8 text are
// `other`.
RONDEL_API FileFormat format_of(std::string_view start);
RONDEL_API FileFormat format_of(const Storage& bytes);

// For the error about a file that is not what was expected, as in "it is a zip archive". Empty for `other`.
RONDEL_API std::string_view describe(FileFormat format);

// The bytes that save_npy and save_safetensors would write.
RONDEL_API Storage npy_bytes(const Tensor& tensor);
RONDEL_API Storage safetensors_bytes(const TensorFile& file);

// Saves any bytes as save_npy does: to a new file, which is flushed and then renamed over the old one.
RONDEL_API void save_bytes(const std::filesystem::path& path, const Storage& bytes);

// The same for bytes that need not fit in memory. `next` gives each piece in turn, and then an empty one.
RONDEL_API void save_bytes(const std::filesystem::path& path, const std::function<std::string_view()>& next);
// Throws if a save to this path would fail before it writes. Changes nothing.
RONDEL_API void check_can_save(const std::filesystem::path& path);

}  // namespace rondel
