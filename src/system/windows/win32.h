// The Windows API, and its errors. A File holds a descriptor of the C runtime, which owns the handle.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <io.h>
#include <windows.h>

#include "system/files.h"

namespace rondel::system {

inline HANDLE handle_of(const File& file) {
  return reinterpret_cast<HANDLE>(_get_osfhandle(file.descriptor()));
}

// Throws "cannot <action> <label>", with the reason that GetLastError gives.
[[noreturn]] void fail_with_last_error(std::string_view action, std::string_view label);

// Opens a file that others may still read, write, rename and delete. Its descriptor is -1 if that fails.
File open_handle(const std::filesystem::path& path, DWORD access, DWORD disposition, std::string label,
                 SECURITY_ATTRIBUTES* security = nullptr);

}  // namespace rondel::system
