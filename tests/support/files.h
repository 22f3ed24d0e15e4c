// Files and bytes for the tests.
#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string>

#include "rondel/storage.h"

namespace rondel::testing {

struct TemporaryFolder {
  std::filesystem::path path;

  TemporaryFolder() {
    do {
      path =
          std::filesystem::temp_directory_path() / ("rondel-test-" + std::to_string(std::random_device()()));
    } while (!std::filesystem::create_directory(path));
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

}  // namespace rondel::testing
