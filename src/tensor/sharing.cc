#include "rondel/sharing.h"

#include <algorithm>
#include <iomanip>
#include <map>
#include <sstream>

#include "base/fail.h"
#include "rondel/internal/storage_ticket.h"
#include "system/sharing.h"
#include "tensor/block.h"
#include "tensor/cuda_module.h"
#include "tensor/ipc_references.h"

namespace rondel {
namespace {

constexpr std::string_view kNamePrefix = "rondel-";

Memory map_shared(system::File file, int64_t nbytes, bool read_only, std::string name = {},
                  std::filesystem::path filename = {}) {
  if (file.size() < nbytes) fail("storage: the shared memory has ", file.size(), " bytes, expected ", nbytes);
  const MemoryKind kind = filename.empty() ? MemoryKind::shared : MemoryKind::shared_file;
  // Sealed pages are mapped copy-on-write, so a stray write neither crashes nor reaches another process.
  const std::shared_ptr<std::byte> mapping = file.map(nbytes, !read_only);
  const std::shared_ptr<SharedSource> source(
      new SharedSource{std::move(file), std::move(name), std::move(filename)});
  // The mapping holds the lock that marks a name as in use, so it must be dropped before the source is.
  return {{mapping.get(), [source, mapping = mapping](std::byte*) mutable { mapping.reset(); }},
          nbytes,
          kind,
          read_only,
          source};
}

void move_to_shared(const Storage& storage, ShareBy strategy, bool sealed) {
  const std::shared_ptr<Block> block = Block::of(storage);
  const std::lock_guard lock(block->mutex);
  const Memory& old = block->memory;
  if (block->device == kMeta) fail("storage: it is on meta, which has no data to share");
  if (old.source || block->device != kCpu) {
    if (sealed && !old.read_only) fail("storage: others may already write to it; seal a clone on cpu");
    if (strategy == ShareBy::name && (!old.source || old.source->name.empty())) {
      fail("storage: it is already shared without a name; share a clone on cpu");
    }
    return;
  }
  if (old.kind == MemoryKind::borrowed && old.nbytes > 0) {
    fail("storage: cannot move borrowed memory, whose owner would not follow; share a clone");
  }
  block->check_can_move("share");
  std::string name;
  system::File file;
  if (strategy == ShareBy::name) {
    sweep_shared_memory();
    name = std::string(kNamePrefix) + std::to_string(system::unique_number());
    file = system::create_named_memory(name, old.nbytes);
  } else {
    file = system::create_nameless_memory();
  }
  // Copies with write(), which reports a lack of space; a store through a mapping would not.
  file.write(old.bytes.get(), old.nbytes);
  if (name.empty()) system::seal(file, sealed);
  block->move_to(map_shared(std::move(file), old.nbytes, sealed, std::move(name)));
}

// The blocks that this process has sent or received, by share key. A thread that did not survive a fork may
// hold the lock, so the wait for it is limited; without the lock, a block is merely mapped twice.
class KnownBlocks {
 public:
  std::shared_ptr<Block> find(uint64_t key) {
    const std::unique_lock lock(mutex_, std::chrono::seconds(1));
    const auto found = lock ? blocks_.find(key) : blocks_.end();
    return found == blocks_.end() ? nullptr : found->second.lock();
  }

  void add(const std::shared_ptr<Block>& block) {
    const std::unique_lock lock(mutex_, std::chrono::seconds(1));
    if (!lock) return;
    blocks_[block->share_key] = block;
    if (blocks_.size() < next_sweep_) return;
    std::erase_if(blocks_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * blocks_.size() + 16;
  }

 private:
  std::timed_mutex mutex_;
  std::map<uint64_t, std::weak_ptr<Block>> blocks_;
  size_t next_sweep_ = 16;
};

KnownBlocks& known_blocks() {
  static auto* const blocks = new KnownBlocks;
  return *blocks;
}

// The text of a StorageTicket.
struct Details {
  uint64_t key = 0;
  int64_t block_size = 0;
  int64_t offset = 0;
  int64_t nbytes = 0;
  bool read_only = false;
  std::string name = {};
  std::string filename = {};
  std::string cuda = {};  // empty on the host

  std::string write() const {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    text << "rondel " << version() << ' ' << key << ' ' << block_size << ' ' << offset << ' ' << nbytes << ' '
         << read_only << ' ' << std::quoted(name) << ' ' << std::quoted(filename) << ' ' << std::quoted(cuda);
    return text.str();
  }

  static Details read(const std::string& written) {
    std::istringstream text(written);
    text.imbue(std::locale::classic());
    std::string magic;
    std::string release;
    Details details;
    text >> magic >> release >> details.key >> details.block_size >> details.offset >> details.nbytes >>
        details.read_only >> std::quoted(details.name) >> std::quoted(details.filename) >>
        std::quoted(details.cuda);
    if (!text || magic != "rondel" || release != version() || details.block_size < 0) {
      fail("storage: what came is not a ticket from Rondel ", version());
    }
    return details;
  }
};

bool is_own_name(std::string_view name) {
  return name.starts_with(kNamePrefix) && name.size() > kNamePrefix.size() &&
         name.find_first_not_of("0123456789", kNamePrefix.size()) == std::string_view::npos;
}

void check_name(std::string_view name) {
  if (!is_own_name(name)) fail("storage: the name is \"", name, "\", expected one from shared_name");
}

std::shared_ptr<Block> import_block(const Details& details, system::File file) {
  const Device device{details.cuda.empty() ? DeviceType::cpu : DeviceType::cuda,
                      details.cuda.empty() ? 0 : cuda_module().await_export(details.cuda)};
  if (std::shared_ptr<Block> known = known_blocks().find(details.key)) return known;
  if (!details.name.empty()) check_name(details.name);
  auto block = std::make_shared<Block>(
      device == kCpu
          ? map_shared(std::move(file), details.block_size, details.read_only, details.name, details.filename)
          : Memory{open_ipc_reference(device, details.cuda, std::move(file)), details.block_size,
                   MemoryKind::received},
      device);
  block->share_key = details.key;
  known_blocks().add(block);
  return block;
}

}  // namespace

void Storage::share_memory(ShareBy strategy) const { move_to_shared(*this, strategy, false); }
void Storage::seal() const { move_to_shared(*this, ShareBy::descriptor, true); }

StorageTicket export_storage(const Storage& storage, CudaStream stream) {
  const Storage whole = Block::wrap(Block::of(storage));
  whole.share_memory();
  const std::shared_ptr<Block> block = Block::of(whole);
  const std::lock_guard lock(block->mutex);
  const Memory& memory = block->memory;
  Details details{0, memory.nbytes, storage.offset(), storage.nbytes(), memory.read_only};
  system::File file;
  if (memory.source) {
    details.name = memory.source->name;
    details.filename = memory.source->filename.string();
    file = system::File::duplicate(memory.source->file.descriptor(), "shared memory");
  } else if (memory.kind == MemoryKind::owned) {
    std::tie(details.cuda, file) =
        create_ipc_reference({block->device.index, stream}, {block, memory.bytes.get()});
  } else {
    fail("storage: only memory that Rondel allocated in this process can be sent from a GPU; send a clone");
  }
  if (block->share_key == 0) block->share_key = system::unique_number();
  details.key = block->share_key;
  known_blocks().add(block);
  std::string written = details.write();
  return {file.release(), std::move(written)};
}

Storage import_storage(const StorageTicket& ticket) {
  const Details details = Details::read(ticket.details);
  const Storage whole =
      Block::wrap(import_block(details, system::File::duplicate(ticket.descriptor, "shared memory")));
  const bool is_whole = details.offset == 0 && details.nbytes == whole.nbytes();
  return is_whole ? whole : whole.slice(details.offset, checked_add(details.offset, details.nbytes));
}

void send_storage(int socket, const Storage& storage, CudaStream stream) {
  const StorageTicket ticket = export_storage(storage, stream);
  const system::File owner(ticket.descriptor, {});
  system::send_with_descriptor(socket, ticket.details, ticket.descriptor);
}

Storage receive_storage(int socket) {
  const auto [details, file] = system::receive_with_descriptor(socket);
  return import_storage({file.descriptor(), details});
}

std::string shared_name(const Storage& storage) {
  const Memory memory = Block::of(storage)->current();
  return memory.source ? memory.source->name : std::string();
}

Storage open_shared(std::string_view name) {
  check_name(name);
  system::File file = system::open_named_memory(std::string(name));
  const int64_t nbytes = file.size();
  return Block::wrap(map_shared(std::move(file), nbytes, false, std::string(name)));
}

int sweep_shared_memory() {
  int removed = 0;
  std::error_code no_folder;
  for (const auto& entry : std::filesystem::directory_iterator(system::kNamedMemoryFolder, no_folder)) {
    const std::string name = entry.path().filename().string();
    if (is_own_name(name) && system::remove_named_memory_if_dead(name)) ++removed;
  }
  return removed;
}

}  // namespace rondel
