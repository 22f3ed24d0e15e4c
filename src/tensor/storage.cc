#include "rondel/storage.h"
#include "rondel/internal/text.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "rondel/internal/dtype_info.h"
#include "tensor/block.h"
#include "tensor/cuda_module.h"

namespace rondel {
namespace {

std::string_view describe(MemoryKind kind) {
  constexpr std::string_view names[]{"owned", "borrowed", "pinned", "mapped", "mapped", "shared", "received"};
  return names[static_cast<size_t>(kind)];
}

Memory memory_of(const Storage& storage) { return Block::of(storage)->current(); }

std::shared_ptr<std::byte> hold_to_write(const Storage& storage) {
  std::shared_ptr<std::byte> bytes = storage.hold();
  if (storage.is_read_only()) fail("storage: it is read-only; write to a clone");
  return bytes;
}

// A view of the bytes where they are now, which stays valid if the block moves. Unlike a hold, it does not
// stop the block from moving.
Storage snapshot_of(const Storage& storage) {
  if (storage.device() == kMeta) fail("storage: it is on meta, which has no data");
  const std::shared_ptr<Block> block = Block::of(storage);
  const std::lock_guard lock(block->mutex);
  return Storage::adopt({block->memory.bytes, storage.data()}, storage.nbytes(), storage.device());
}

// Either side may be on a GPU.
void copy_bytes(const std::byte* from, Device source, int64_t nbytes, std::byte* to, Device target,
                const CopyOptions& options = {}) {
  if (nbytes == 0 || from == to) return;
  const Device gpu = source == kCpu ? target : source;
  if (gpu == kCpu) return static_cast<void>(std::memmove(to, from, nbytes));
  if (source == target && from < to + nbytes && to < from + nbytes) {
    fail("storage: the two sides of a copy on ", to_string(gpu), " overlap");
  }
  const CudaModule& cuda = cuda_module(gpu);
  cuda.copy({gpu.index, options.stream}, from, nbytes, to);
  if (!options.non_blocking) cuda.synchronize({gpu.index, options.stream});
}

Storage byte_at(const Storage& storage, int64_t index) {
  const int64_t size = storage.nbytes();
  if (index < -size || index >= size) fail("storage: index ", index, " is outside its ", size, " bytes");
  return storage.slice(index + (index < 0 ? size : 0), index + (index < 0 ? size : 0) + 1);
}

template <int Width>
void reverse_each(std::byte* bytes, int64_t nbytes) {
  for (int64_t i = 0; i < nbytes; i += Width) std::reverse(bytes + i, bytes + i + Width);
}

void check_whole_elements(int64_t nbytes, DType dtype) {
  if (nbytes % item_size(dtype) != 0) {
    fail("storage: ", nbytes, " bytes are not a whole number of ", to_string(dtype), " elements");
  }
}

}  // namespace

Storage::Storage(int64_t nbytes, Device device)
    : Storage(Block::wrap({allocate(nbytes, device), nbytes, MemoryKind::owned}, device)) {}

Storage Storage::borrow(void* data, int64_t nbytes, Device device) {
  return adopt({std::shared_ptr<void>(), static_cast<std::byte*>(data)}, nbytes, device);
}

Storage Storage::adopt(std::shared_ptr<std::byte> bytes, int64_t nbytes, Device device, bool read_only) {
  if (nbytes < 0) fail("storage: nbytes is ", nbytes, ", expected 0 or more");
  if (bytes == nullptr && nbytes > 0)
    fail("storage: the pointer is null, expected one to ", nbytes, " bytes");
  return Block::wrap({std::move(bytes), nbytes, MemoryKind::borrowed, read_only}, device);
}

Storage Storage::from_buffer(std::span<const std::byte> bytes, DType dtype, std::endian order) {
  check_whole_elements(std::ssize(bytes), dtype);
  Storage storage(std::ssize(bytes));
  std::ranges::copy(bytes, storage.data());
  if (order != std::endian::native) storage.byteswap(dtype);
  return storage;
}

Storage Storage::from_file(const std::filesystem::path& path, bool shared, int64_t nbytes) {
  if (nbytes < -1) fail("storage: nbytes is ", nbytes, ", expected 0 or more");
  // With no size there is nothing to create, so a missing file is an error.
  if (shared && nbytes < 0) system::File::open(path, false);
  system::File file = system::File::open(path, shared);
  if (nbytes < 0) nbytes = file.size();
  if (!shared) {
    if (file.size() < nbytes)
      fail(path_text(path), " has ", file.size(), " bytes, expected at least ", nbytes);
    return Block::wrap({file.map(nbytes, false), nbytes, MemoryKind::private_file});
  }
  file.reserve(nbytes);
  return Block::wrap({file.map(nbytes, true), nbytes, MemoryKind::shared_file, false,
                      std::shared_ptr<SharedSource>(new SharedSource{std::move(file), {}, path})});
}

std::byte* Storage::data() const {
  std::byte* const start = block_ ? block_->data.load() : nullptr;
  if (length_ >= 0 && offset_ + length_ > block_->nbytes) {
    fail("storage: the slice ends at byte ", offset_ + length_, ", but its base was resized to ",
         block_->nbytes.load());
  }
  return start == nullptr ? nullptr : start + offset_;
}

int64_t Storage::nbytes() const {
  if (length_ >= 0) return length_;
  return block_ ? block_->nbytes.load() : 0;
}

Device Storage::device() const { return block_ ? block_->device : kCpu; }

std::shared_ptr<std::byte> Storage::hold() const {
  if (device() == kMeta) fail("storage: it is on meta, which has no data");
  const std::shared_ptr<Block> block = Block::of(*this);
  const std::lock_guard lock(block->mutex);
  std::byte* const bytes = data();
  ++block->holds;
  return {bytes, [block](std::byte*) { --block->holds; }};
}

bool Storage::is_shared() const { return device().type == DeviceType::cuda || memory_of(*this).source; }
bool Storage::is_pinned() const { return memory_of(*this).kind == MemoryKind::pinned; }
bool Storage::is_read_only() const { return block_ && block_->read_only; }

bool Storage::is_resizable() const {
  const std::shared_ptr<Block> block = Block::of(*this);
  const std::lock_guard lock(block->mutex);
  return length_ < 0 && block->memory.kind == MemoryKind::owned && block->share_key == 0;
}

std::filesystem::path Storage::filename() const {
  const Memory memory = memory_of(*this);
  return memory.source ? memory.source->filename : std::filesystem::path();
}

std::byte Storage::get(int64_t index) const {
  std::byte value{};
  copy_bytes(snapshot_of(byte_at(*this, index)).data(), device(), 1, &value, kCpu);
  return value;
}

void Storage::set(int64_t index, std::byte value) const { byte_at(*this, index).fill(value); }

Storage Storage::slice(int64_t begin, int64_t end) const {
  if (begin < 0 || end < begin || end > nbytes()) {
    fail("storage: slice [", begin, ", ", end, ") is outside its ", nbytes(), " bytes");
  }
  Storage view = Block::wrap(Block::of(*this));
  view.offset_ = offset_ + begin;
  view.length_ = end - begin;
  return view;
}

Storage Storage::base() const { return Block::wrap(block_); }

void Storage::fill(std::byte value) const {
  if (device() == kMeta) return;
  const std::shared_ptr<std::byte> bytes = hold_to_write(*this);
  if (device() == kCpu) return static_cast<void>(std::fill_n(bytes.get(), nbytes(), value));
  cuda_module(device()).fill({device().index}, value, nbytes(), bytes.get());
  cuda_synchronize(device());
}

void Storage::copy_from(const Storage& source, const CopyOptions& options) const {
  const std::shared_ptr<std::byte> to = device() == kMeta ? nullptr : hold_to_write(*this);
  const Storage from = device() == kMeta ? source : snapshot_of(source);
  if (from.nbytes() != nbytes()) {
    fail("storage: the source of a copy has ", from.nbytes(), " bytes, expected ", nbytes());
  }
  if (device() != kMeta) copy_bytes(from.data(), source.device(), nbytes(), to.get(), device(), options);
}

void Storage::byteswap(DType dtype) const {
  const std::shared_ptr<std::byte> bytes = hold_to_write(*this);
  check_whole_elements(nbytes(), dtype);
  const Storage host = to(kCpu);
  const int width = dtype_info(dtype).word_size();
  if (width == 2) reverse_each<2>(host.data(), nbytes());
  if (width == 4) reverse_each<4>(host.data(), nbytes());
  if (width == 8) reverse_each<8>(host.data(), nbytes());
  copy_from(host);
}

Storage Storage::clone() const {
  Storage copy(nbytes(), device());
  copy.copy_from(*this);
  return copy;
}

Storage Storage::to(Device device, const CopyOptions& options) const {
  if (device == this->device()) return *this;
  Storage copy(nbytes(), device);
  copy.copy_from(*this, options);
  return copy;
}

Storage Storage::pin_memory() const {
  if (device() != kCpu) fail("storage: it is on ", to_string(device()), ", expected cpu to pin it");
  if (is_pinned()) return *this;
  const int64_t size = nbytes();
  Storage copy = Block::wrap({cuda_module().allocate_pinned(size), size, MemoryKind::pinned});
  copy.copy_from(*this);
  return copy;
}

void Storage::resize(int64_t nbytes) const {
  if (length_ >= 0) fail("storage: cannot resize a slice; resize a clone");
  const std::shared_ptr<Block> block = Block::of(*this);
  const std::lock_guard lock(block->mutex);
  const Memory& old = block->memory;
  if (old.kind != MemoryKind::owned || block->share_key != 0) {
    fail("storage: cannot resize it, as it is ", block->share_key != 0 ? "shared" : describe(old.kind),
         "; resize a clone");
  }
  block->check_can_move("resize");
  Memory next{allocate(nbytes, device()), nbytes, MemoryKind::owned};
  copy_bytes(old.bytes.get(), device(), std::min(nbytes, old.nbytes), next.bytes.get(), device());
  block->move_to(std::move(next));
}

std::string to_string(const Storage& storage) {
  constexpr int64_t shown = 16;
  const Memory memory = memory_of(storage);
  std::ostringstream text;
  text << "Storage(" << storage.nbytes() << " bytes on " << to_string(storage.device());
  if (memory.kind != MemoryKind::owned) text << ", " << describe(memory.kind);
  if (memory.read_only) text << ", read-only";
  for (int64_t i = 0; storage.device() != kMeta && i < std::min(shown, storage.nbytes()); ++i) {
    text << (i == 0 ? ": " : " ") << static_cast<int>(storage.get(i));
  }
  text << (storage.device() != kMeta && storage.nbytes() > shown ? " ...)" : ")");
  return text.str();
}

}  // namespace rondel
