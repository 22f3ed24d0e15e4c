#include "support/files.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iostream>

#include "rondel/internal/file_bytes.h"
#include "support/text.h"
#include "system/system.h"

namespace rondel::cli {
namespace {

namespace fs = std::filesystem;

struct FileUse {
  fs::path path;
  std::string_view use;
  bool writes;
};

// Records a use of a file. Throws if the file has another use and either use writes it, unless the other use
// is `allowed`.
void record_use(const std::string& path, std::string_view use, bool writes, std::string_view allowed = {}) {
  static std::vector<FileUse> uses;
  std::error_code ignored;
  const fs::path file = path_named(path);
  if (fs::is_other(file, ignored)) return;  // a terminal or a pipe may serve several
  const fs::path own = fs::weakly_canonical(fs::absolute(file, ignored), ignored);
  for (const FileUse& other : uses) {
    if ((writes || other.writes) && other.use != allowed &&
        (other.path == own || fs::equivalent(other.path, own, ignored)))
      fail(path, ": it is ", other.use, ", so it cannot also be ", use);
  }
  uses.push_back({own, use, writes});
}

void claim(const std::string& path, std::string_view use, std::string_view allowed = {}) {
  const fs::path file = path_named(path);
  if (!fs::is_directory(fs::absolute(file).parent_path())) fail(path, ": its folder does not exist");
  if (fs::is_directory(file)) fail(path, ": it is a folder");
  record_use(path, use, true, allowed);
  check_can_save(file);
}

// Appends all that is left to read to a string or a Spool.
template <class Bytes>
Bytes read_rest(FILE* file) {
  Bytes bytes;
  std::vector<char> block(1 << 16);
  while (const int64_t count = system::read_some(file, block)) {
    if (count < 0) fail("cannot read it: ", std::strerror(errno));
    bytes.append(block.data(), count);
  }
  return bytes;
}

std::shared_ptr<FILE> open_file(const std::string& path, const char* use) {
  note_input(path, use);
  // Opening /dev/stdin would rewind a file, and fails for a socket.
  if (path == "-" || path == "/dev/stdin") return {stdin, [](FILE*) {}};
  FILE* const file = system::open_for_reading(path);
  if (file == nullptr) fail("cannot read it: ", std::strerror(errno));
  return {file, std::fclose};
}

}  // namespace

void note_input(const std::string& path, const char* use) {
  record_use(path == "-" ? "/dev/stdin" : path, use, false);
}

std::string read_all(const std::string& path, const char* use) {
  const std::shared_ptr<FILE> file = open_file(path, use);
  return read_rest<std::string>(file.get());
}

Spool open_input(const std::string& path) {
  const std::shared_ptr<FILE> file = open_file(path, "an input");
  std::error_code ignored;
  return file.get() != stdin && fs::is_regular_file(path_named(path), ignored) ? Spool(file)
                                                                               : read_rest<Spool>(file.get());
}

void claim_output(const std::string& path, const char* use, std::string_view allowed) {
  if (path == "-") return;
  claim(path, use, allowed);
  const std::string extension = lower_case(extension_of(path));
  if ((extension == ".onnx" || extension == ".rondel" || extension == ".checkpoint" || extension == ".nam") &&
      fs::exists(path_named(path)))
    fail(path, ": it is a model, so it cannot also be ", use);
}

void claim_model(const std::string& path) {
  if (path.empty()) fail("the name of the model's file is empty");
  if (lower_case(path).ends_with(".onnx")) fail(path, ": Rondel writes .rondel files, not ONNX");
  claim(path, "the new model", "the model");
  if (!lower_case(path).ends_with(".rondel") && fs::exists(path_named(path)))
    fail(path, ": it exists and is not named .rondel, so it is left as it is");
}

void claim_checkpoint(const std::string& path) { claim(path, "the checkpoint"); }

// Every command takes --trace, and if its file is left out the flag takes the next argument, which may be an
// input. So only a trace may be replaced.
void claim_trace(const std::string& path) {
  claim(path, "the trace");
  const fs::path file = path_named(path);
  if (!fs::is_regular_file(file) || fs::is_empty(file) || path.starts_with("/dev/")) return;
  std::string start;
  std::ifstream{file} >> std::setw(64) >> start;
  if (!start.starts_with(R"({"traceEvents")"))
    fail(path, ": it exists and is not a trace, so it is left as it is; --trace takes the file to write");
}

void write_file(const std::string& path, std::string bytes) {
  if (path == "-") return void(std::cout << bytes);
  std::cout.flush();  // the path may lead to the same place
  save_bytes(path_named(path), Storage::borrow(bytes.data(), std::ssize(bytes)));
}

void write_file(const std::string& path, const Spool& bytes) {
  constexpr int64_t piece_size = 1 << 16;
  std::string piece;
  int64_t done = 0;
  const auto next = [&]() -> std::string_view {
    return piece = bytes.part(std::exchange(done, done + piece_size), piece_size).text();
  };
  if (path == "-") {
    while (!next().empty()) std::cout << piece;
    return;
  }
  std::cout.flush();
  save_bytes(path_named(path), next);
}

std::string extension_of(const std::string& path) { return path_text(path_named(path).extension()); }

}  // namespace rondel::cli
