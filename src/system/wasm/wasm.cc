// WebAssembly: one thread, and no files. Models come as bytes.
#include <new>

#include "base/fail.h"
#include "system/process.h"
#include "system/saving.h"

namespace rondel::system {
namespace {

constexpr std::align_val_t kLineAlignment{64};

[[noreturn]] void refuse_files() {
  fail("WebAssembly has no files; give Rondel a model that is all in one file, as bytes");
}

}  // namespace

File::~File() = default;
File File::open(const std::filesystem::path& /*path*/, bool /*writable*/) { refuse_files(); }
File File::duplicate(int /*descriptor*/, std::string /*label*/) { refuse_files(); }
int64_t File::size() const { refuse_files(); }
void File::reserve(int64_t /*nbytes*/) const { refuse_files(); }
void File::read(std::byte* /*data*/, int64_t /*nbytes*/, int64_t /*offset*/) const { refuse_files(); }
void File::write(const std::byte* /*data*/, int64_t /*nbytes*/) const { refuse_files(); }
std::shared_ptr<std::byte> File::map(int64_t /*nbytes*/, bool /*shared*/) const { refuse_files(); }
void save_file(const std::filesystem::path& /*path*/, const std::function<void(const File&)>& /*write*/,
               const std::filesystem::path& /*backup*/) {
  refuse_files();
}
void check_can_save(const std::filesystem::path& /*path*/) { refuse_files(); }

int allowed_cpus() { return 1; }

std::byte* map_huge_pages(int64_t nbytes) {
  if (nbytes > PTRDIFF_MAX) throw std::bad_alloc();
  return static_cast<std::byte*>(::operator new(static_cast<size_t>(nbytes), kLineAlignment));
}
void unmap(std::byte* data, int64_t /*nbytes*/) { ::operator delete(data, kLineAlignment); }

void* find_loaded_function(const char* /*name*/) { return nullptr; }
const void* load_symbol(const char* library, const char* /*name*/) {
  fail("WebAssembly cannot load ", library);
}
bool around_fork(void (* /*before*/)(), void (* /*after*/)()) { return true; }
void after_fork_in_child(void (* /*handler*/)()) {}

}  // namespace rondel::system
