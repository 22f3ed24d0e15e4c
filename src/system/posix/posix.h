// What Linux and macOS share, and the few things that each must supply for it.
#pragma once

#include <cerrno>

#include "system/files.h"

namespace rondel::system {

// Repeats a system call that a signal has interrupted.
template <class Call>
auto uninterrupted(const Call& call) {
  for (;;) {
    if (const auto result = call(); result >= 0 || errno != EINTR) return result;
  }
}

// The folder that has a link for each of this process's descriptors.
extern const char* const kDescriptorFolder;
// The flag for `open` that makes a file with no name in a folder; 0 if the system has none.
extern const int kNamelessFile;

// These return false, with errno set, if they fail.
bool allocate_space(int descriptor, int64_t nbytes);
bool flush_to_disk(int descriptor);
// Gives a file the access list of the one at `path`, and those of its other attributes that it may.
bool copy_attributes(const std::filesystem::path& path, int descriptor);

}  // namespace rondel::system
