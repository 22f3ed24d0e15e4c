#include <fcntl.h>

#include <algorithm>
#include <system_error>

#include "base/fail.h"
#include "rondel/internal/text.h"
#include "system/windows/win32.h"

namespace rondel::system {
namespace {

// One call moves less than 4 GiB.
DWORD piece_of(int64_t nbytes) { return static_cast<DWORD>(std::min<int64_t>(nbytes, 1 << 30)); }

}  // namespace

void fail_with_last_error(std::string_view action, std::string_view label) {
  fail("cannot ", action, " ", label, ": ", std::system_category().message(static_cast<int>(GetLastError())));
}

File open_handle(const std::filesystem::path& path, DWORD access, DWORD disposition, std::string label,
                 SECURITY_ATTRIBUTES* security) {
  const HANDLE handle =
      CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, security,
                  disposition, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (handle == INVALID_HANDLE_VALUE) return {-1, std::move(label)};
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(handle), _O_BINARY | _O_NOINHERIT);
  if (descriptor < 0) {
    CloseHandle(handle);
    SetLastError(ERROR_TOO_MANY_OPEN_FILES);
  }
  return {descriptor, std::move(label)};
}

File::~File() {
  if (descriptor_ >= 0) _close(descriptor_);
}

File File::open(const std::filesystem::path& path, bool writable) {
  const std::string label = path_text(path);
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) fail("cannot open ", label, ": it is not a regular file");
  File file = open_handle(path, GENERIC_READ | (writable ? GENERIC_WRITE : 0),
                          writable ? OPEN_ALWAYS : OPEN_EXISTING, label);
  if (file.descriptor_ < 0) fail_with_last_error("open", label);
  if (GetFileType(handle_of(file)) != FILE_TYPE_DISK)
    fail("cannot open ", label, ": it is not a regular file");
  return file;
}

File File::duplicate(int descriptor, std::string label) {
  File file(_dup(descriptor), std::move(label));
  if (file.descriptor_ < 0) file.fail_to("duplicate the descriptor of");
  return file;
}

int64_t File::size() const {
  LARGE_INTEGER size;
  if (GetFileSizeEx(handle_of(*this), &size) == 0) fail_with_last_error("inspect", label_);
  return size.QuadPart;
}

void File::reserve(int64_t nbytes) const {
  FILE_END_OF_FILE_INFO end;
  end.EndOfFile.QuadPart = nbytes;
  if (nbytes > size() &&
      SetFileInformationByHandle(handle_of(*this), FileEndOfFileInfo, &end, sizeof end) == 0)
    fail_with_last_error("reserve " + std::to_string(nbytes) + " bytes in", label_);
}

void File::read(std::byte* data, int64_t nbytes, int64_t offset) const {
  for (int64_t done = 0; done < nbytes;) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset + done);
    place.OffsetHigh = static_cast<DWORD>((offset + done) >> 32);
    DWORD count = 0;
    if (ReadFile(handle_of(*this), data + done, piece_of(nbytes - done), &count, &place) == 0 &&
        GetLastError() != ERROR_HANDLE_EOF)
      fail_with_last_error("read", label_);
    if (count == 0) fail("cannot read ", label_, ": it was cut short meanwhile");
    done += count;
  }
}

void File::write(const std::byte* data, int64_t nbytes) const {
  for (int64_t done = 0; done < nbytes;) {
    DWORD count = 0;
    if (WriteFile(handle_of(*this), data + done, piece_of(nbytes - done), &count, nullptr) == 0)
      fail_with_last_error("write to", label_);
    done += count;
  }
}

std::shared_ptr<std::byte> File::map(int64_t nbytes, bool shared) const {
  if (nbytes == 0) return {};
  const std::unique_ptr<void, decltype(&CloseHandle)> mapping(
      CreateFileMappingW(handle_of(*this), nullptr, shared ? PAGE_READWRITE : PAGE_WRITECOPY, 0, 0, nullptr),
      CloseHandle);
  void* const data =
      mapping == nullptr
          ? nullptr
          : MapViewOfFile(mapping.get(), shared ? FILE_MAP_WRITE : FILE_MAP_COPY, 0, 0, nbytes);
  if (data == nullptr) fail_with_last_error("map", label_);
  return {static_cast<std::byte*>(data), UnmapViewOfFile};  // the view keeps the mapping alive
}

}  // namespace rondel::system
