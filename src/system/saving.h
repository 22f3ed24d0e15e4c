// Saving a file without losing the old one. A failure throws rondel::Error with the system's reason.
#pragma once

#include <functional>

#include "system/files.h"

namespace rondel::system {

// Calls `write` on a new file in the folder of `path`, flushes it to the disk, and renames it over `path`.
// Whatever happens, `path` is the old file or the whole new one. Symbolic links are followed, and the new
// file gets the old one's owner, group, permissions and access list. If `backup` is given, the old file is
// moved there just before, so a kill at that moment leaves it there and nothing at `path`.
//
// A pipe, a device or an open descriptor (such as /dev/stderr) cannot be replaced, and is written in place.
void save_file(const std::filesystem::path& path, const std::function<void(const File&)>& write,
               const std::filesystem::path& backup = {});

// Throws any error that `save_file` would throw before it starts to write. Changes nothing.
void check_can_save(const std::filesystem::path& path);

}  // namespace rondel::system
