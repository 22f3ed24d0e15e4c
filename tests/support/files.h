// Files, bytes and child processes for the tests.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>

#include "rondel/storage.h"

namespace rondel::testing {

struct TemporaryFolder {
  std::filesystem::path path;

  TemporaryFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "rondel-test-XXXXXX";
    path = mkdtemp(pattern.data());
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::filesystem::path write(const std::string& name, std::string_view contents) const {
    std::ofstream(path / name, std::ios::binary) << contents;
    return path / name;
  }
};

inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

inline Storage storage_of(std::string_view text) {
  return Storage::from_buffer(std::as_bytes(std::span(text)));
}

inline std::string text_of(const Storage& storage) {
  const Storage host = storage.to(kCpu);
  return {reinterpret_cast<const char*>(host.data()), static_cast<size_t>(host.nbytes())};
}

// Runs `body` in a forked child, which exits with 0 if it returns true.
inline pid_t start_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(body() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

// The status from waitpid.
inline int wait_for(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace rondel::testing
