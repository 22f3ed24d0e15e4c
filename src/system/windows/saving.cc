#include "system/saving.h"

#include <vector>

#include "base/fail.h"
#include "rondel/internal/text.h"
#include "system/windows/win32.h"

namespace rondel::system {
namespace {

namespace fs = std::filesystem;

// Opens a device or a named pipe, such as NUL, which cannot be replaced. For any other path it gives no file.
File open_in_place(const fs::path& path) {
  File file = open_handle(path, GENERIC_WRITE, OPEN_EXISTING, path_text(path));
  return file.descriptor() >= 0 && GetFileType(handle_of(file)) != FILE_TYPE_DISK ? std::move(file) : File();
}

// Where a path leads, once its links are followed.
fs::path final_path(const fs::path& path) {
  const File file = open_handle(path, 0, OPEN_EXISTING, {});
  std::wstring name(32768, L'\0');
  name.resize(file.descriptor() < 0 ? 0 : GetFinalPathNameByHandleW(handle_of(file), name.data(), 32768, 0));
  return name.empty() ? path : fs::path(name);
}

// The new file, under a temporary name until it takes the destination's place.
class Replacement {
 public:
  explicit Replacement(const fs::path& path) : label_(path_text(path)), target_(final_path(path)) {
    if (!target_.has_filename()) fail("cannot save ", label_, ": it names no file");
    const DWORD attributes = GetFileAttributesW(target_.c_str());
    const bool exists = attributes != INVALID_FILE_ATTRIBUTES;
    if (exists && (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0)
      fail("cannot save ", label_, ": it is not a regular file");
    if (exists && (attributes & FILE_ATTRIBUTE_READONLY) != 0)
      fail("cannot save ", label_, ": it is read-only");
    // The new file has the old one's access list from the start. Some file systems have no such lists.
    DWORD size = 0;
    if (exists) GetFileSecurityW(target_.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
    std::vector<char> access(size);
    if (size > 0 &&
        GetFileSecurityW(target_.c_str(), DACL_SECURITY_INFORMATION, access.data(), size, &size) == 0)
      fail_with_last_error("keep the access list of", label_);
    SECURITY_ATTRIBUTES security{sizeof security, access.empty() ? nullptr : access.data(), FALSE};
    temporary_ = fs::path(target_).replace_filename(".rondel-" + std::to_string(unique_number()) + ".tmp");
    file = open_handle(temporary_, GENERIC_WRITE, CREATE_NEW, label_, &security);
    if (file.descriptor() < 0) fail_with_last_error("save", label_);
  }
  Replacement(const Replacement&) = delete;
  ~Replacement() {
    file = {};
    DeleteFileW(temporary_.c_str());
  }

  void commit(const fs::path& backup) {
    if (FlushFileBuffers(handle_of(file)) == 0) fail_with_last_error("save", label_);
    file = {};
    if (!backup.empty()) rename(target_, backup);
    try {
      rename(temporary_, target_);
    } catch (const Error&) {
      if (!backup.empty()) MoveFileExW(backup.c_str(), target_.c_str(), MOVEFILE_WRITE_THROUGH);
      throw;
    }
  }

  File file;

 private:
  // A virus scanner or an indexer may hold either file for a moment. One that is mapped cannot be replaced at
  // all.
  void rename(const fs::path& from, const fs::path& to) const {
    constexpr int most_tries = 20;
    for (int tries = 1;
         MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) == 0;
         ++tries) {
      const DWORD error = GetLastError();
      if (error != ERROR_ACCESS_DENIED && error != ERROR_SHARING_VIOLATION && error != ERROR_USER_MAPPED_FILE)
        fail_with_last_error("save", label_);
      if (tries == most_tries)
        fail("cannot save ", label_, ": a program has it open or mapped, or may not replace it");
      Sleep(50);
    }
  }

  std::string label_;
  fs::path target_;
  fs::path temporary_;
};

}  // namespace

void save_file(const fs::path& path, const std::function<void(const File&)>& write, const fs::path& backup) {
  if (const File device = open_in_place(path); device.descriptor() >= 0) return write(device);
  Replacement replacement(path);
  write(replacement.file);
  replacement.commit(backup);
}

void check_can_save(const fs::path& path) {
  // Opening a pipe would use up its one connection.
  if (!path.native().starts_with(LR"(\\.\)") && open_in_place(path).descriptor() < 0)
    const Replacement trial(path);
}

}  // namespace rondel::system
