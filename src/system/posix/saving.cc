#include "system/saving.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/checksum.h"
#include "base/fail.h"
#include "system/posix/posix.h"

namespace rondel::system {
namespace {

namespace fs = std::filesystem;

// What a path leads to, once its links are followed. Constructing it checks that it may be written.
struct Destination {
  explicit Destination(const fs::path& path) : label(path.string()), target("." / path) {
    // Link by link, since the last one's target need not exist.
    std::error_code error;
    const auto is_descriptor = [&] {
      return fs::equivalent(target.parent_path(), kDescriptorFolder, error) &&
             fs::exists(fs::symlink_status(target, error)) &&
             !fs::is_directory(fs::symlink_status(target, error));
    };
    for (int links = 0; fs::is_symlink(target, error) || is_descriptor(); ++links) {
      if (is_descriptor()) {
        descriptor = std::stoi(target.filename());
        if ((fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY) refuse("it is open only for reading");
        return;
      }
      if (links == 40) refuse("it has too many levels of links");
      target = target.parent_path() / fs::read_symlink(target, error);
    }
    if (!target.has_filename()) refuse("it names no file");
    exists = stat(target.c_str(), &status) == 0;
    check(exists || errno == ENOENT);
    if (exists && !S_ISREG(status.st_mode) && !is_written_in_place()) refuse("it is not a regular file");
    // Renaming would replace a file that its owner has made read-only.
    check(!exists || access(target.c_str(), W_OK) == 0);
  }

  bool is_written_in_place() const {
    return descriptor >= 0 || S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode);
  }

  [[noreturn]] void refuse(std::string_view reason) const { fail("cannot save ", label, ": ", reason); }
  // Unless `succeeded`, throws with the reason that errno gives.
  void check(bool succeeded, const char* action = "save") const {
    if (!succeeded) File(-1, label).fail_to(action);
  }

  std::string label;
  fs::path target;
  int descriptor = -1;  // set if the path names one of this process's open descriptors
  bool exists = false;
  struct stat status {};
};

// The new file, until it takes the destination's place.
//
// It is written without a name, so a process that is killed leaves nothing. It needs a temporary name for the
// rename, and from the start on file systems that have no nameless files. Every save of one destination uses
// the same temporary name and locks the file, so the next save can tell a leftover from a save in progress.
class Replacement {
 public:
  explicit Replacement(const Destination& destination)
      : to_(destination),
        folder_(::open(to_.target.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), {}) {
    to_.check(folder_.descriptor() >= 0);
    const std::string key = to_.target.filename().string() + "/" + std::to_string(geteuid());
    name_ = ".rondel-" + checksum(key.data(), std::ssize(key)) + ".tmp";
  }
  Replacement(const Replacement&) = delete;

  ~Replacement() {
    if (has_name(file_)) unlinkat(folder_.descriptor(), name_.c_str(), 0);
    flock(file_.descriptor(), LOCK_UN);  // a forked child may share the descriptor
  }

  const File& create() {
    // Naming a nameless file goes through /proc.
    if (kNamelessFile == 0 || access(kDescriptorFolder, F_OK) != 0 || !open_locked(".", kNamelessFile))
      take_name([&] { return open_locked(name_.c_str(), O_CREAT | O_EXCL); });
    if (to_.exists) inherit_access();
    return file_;
  }

  void commit(const fs::path& backup) {
    to_.check(flush_to_disk(file_.descriptor()));
    const fs::path link = fs::path(kDescriptorFolder) / std::to_string(file_.descriptor());
    const fs::path final_name = to_.target.filename();
    const int folder = folder_.descriptor();
    take_name([&] { return linkat(AT_FDCWD, link.c_str(), folder, name_.c_str(), AT_SYMLINK_FOLLOW) == 0; });
    to_.check(backup.empty() || renameat(folder, final_name.c_str(), AT_FDCWD, backup.c_str()) == 0);
    to_.check(renameat(folder, name_.c_str(), folder, final_name.c_str()) == 0);
    // EINVAL comes from a file system that has no need to flush a folder.
    to_.check(fsync(folder) == 0 || errno == EINVAL);
  }

 private:
  bool open_locked(const char* name, int flags) {
    std::string label = to_.label;  // copying may throw, so it comes before the file is made
    // A replacement is private until it has the old file's permissions.
    const int descriptor =
        openat(folder_.descriptor(), name, O_WRONLY | O_CLOEXEC | flags, to_.exists ? 0600 : 0666);
    if (descriptor < 0) return false;
    file_ = File(descriptor, std::move(label));
    flock(descriptor, LOCK_EX);
    return true;
  }

  bool has_name(const File& file) const {
    struct stat named {};
    struct stat own {};
    return fstatat(folder_.descriptor(), name_.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
           fstat(file.descriptor(), &own) == 0 && named.st_ino == own.st_ino;
  }

  // Calls `attempt` until the file has the temporary name. Waits for any other save that holds the name, and
  // removes the file that a killed save left.
  void take_name(const std::function<bool()>& attempt) const {
    const int folder = folder_.descriptor();
    while (!has_name(file_)) {
      if (attempt()) continue;
      to_.check(errno == EEXIST);
      const File other(openat(folder, name_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK), {});
      if (other.descriptor() < 0 && errno == ENOENT) continue;
      if (uninterrupted([&] { return flock(other.descriptor(), LOCK_EX); }) != 0 ||
          (has_name(other) && unlinkat(folder, name_.c_str(), 0) != 0))
        to_.refuse(name_ + " is in the way, and cannot be removed");
    }
  }

  void inherit_access() const {
    const int file = file_.descriptor();
    const struct stat& old = to_.status;
    struct stat own {};
    to_.check(fstat(file, &own) == 0);
    to_.check(
        (own.st_uid == old.st_uid && own.st_gid == old.st_gid) || fchown(file, old.st_uid, old.st_gid) == 0,
        "keep the owner and group of");

    to_.check(copy_attributes(to_.target, file), "keep the access list of");
    // File systems without permissions refuse any change, but give every file the same mode.
    const mode_t mode = old.st_mode & 0777U;
    to_.check(fchmod(file, mode) == 0 || (own.st_mode & 0777U) == mode, "keep the permissions of");
  }

  const Destination& to_;
  File folder_;
  std::string name_;
  File file_;
};

}  // namespace

void save_file(const fs::path& path, const std::function<void(const File&)>& write, const fs::path& backup) {
  const Destination to(path);
  if (to.descriptor >= 0) return write(File::duplicate(to.descriptor, to.label));
  if (to.is_written_in_place()) {
    const File file(::open(to.target.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY), to.label);
    to.check(file.descriptor() >= 0);
    return write(file);
  }
  Replacement replacement(to);
  write(replacement.create());
  replacement.commit(backup);
}

void check_can_save(const fs::path& path) {
  const Destination to(path);
  if (!to.is_written_in_place()) Replacement(to).create();
}

}  // namespace rondel::system
