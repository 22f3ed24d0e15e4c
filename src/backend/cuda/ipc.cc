// CUDA's handles for memory and events in another process. tensor/ipc_references.h counts the references.
#include <cstring>
#include <random>

#include "backend/cuda/memory.h"
#include "backend/cuda/queue.h"

namespace rondel::cuda {
namespace {

using Event = Owned<cudaEvent_t, cudaEventDestroy>;

struct Ticket {
  cudaIpcMemHandle_t memory;
  cudaIpcEventHandle_t event;
  char bus[32];  // processes may number their devices differently
  uint64_t process;
};

// A random token for this process, since process ids repeat across containers.
uint64_t this_process() {
  static const uint64_t token = [] {
    std::random_device device;
    return uint64_t{device()} << 32U | device();
  }();
  return token;
}

Ticket read_ticket(std::string_view bytes) {
  Ticket ticket{};
  if (bytes.size() != sizeof(ticket))
    fail("cuda: a ticket has ", bytes.size(), " bytes, expected ", sizeof(ticket));
  std::memcpy(&ticket, bytes.data(), sizeof(ticket));
  ticket.bus[sizeof(ticket.bus) - 1] = '\0';
  return ticket;
}

}  // namespace

CudaModule::Exported export_memory(const CudaQueue& queue, std::byte* block) {
  const OnDevice here(queue.device);
  Ticket ticket{};
  ticket.process = this_process();
  RONDEL_CHECK(cudaDeviceGetPCIBusId, ticket.bus, sizeof(ticket.bus), queue.device);
  RONDEL_CHECK(cudaIpcGetMemHandle, &ticket.memory, block);
  cudaEvent_t created = nullptr;
  RONDEL_CHECK(cudaEventCreateWithFlags, &created, cudaEventInterprocess | cudaEventDisableTiming);
  Event event(created);
  RONDEL_CHECK(cudaEventRecord, created, stream_of(queue));
  RONDEL_CHECK(cudaIpcGetEventHandle, &ticket.event, created);
  return {{reinterpret_cast<const char*>(&ticket), sizeof(ticket)}, std::move(event)};
}

int await_export(std::string_view bytes) {
  const Ticket ticket = read_ticket(bytes);
  int device = 0;
  RONDEL_CHECK(cudaDeviceGetByPCIBusId, &device, ticket.bus);
  const OnDevice here(device);
  // A process cannot open its own handles.
  if (ticket.process == this_process()) {
    RONDEL_CHECK(cudaDeviceSynchronize);
    return device;
  }
  cudaEvent_t opened = nullptr;
  RONDEL_CHECK(cudaIpcOpenEventHandle, &opened, ticket.event);
  const Event event(opened);
  RONDEL_CHECK(cudaEventSynchronize, opened);
  return device;
}

std::shared_ptr<std::byte> import_memory(int device, std::string_view ticket) {
  const OnDevice here(device);
  void* block = nullptr;
  RONDEL_CHECK(cudaIpcOpenMemHandle, &block, read_ticket(ticket).memory, cudaIpcMemLazyEnablePeerAccess);
  return {static_cast<std::byte*>(block), [device](std::byte* bytes) {
            clean_up([&] {
              const OnDevice there(device);
              RONDEL_CHECK(cudaDeviceSynchronize);
              RONDEL_CHECK(cudaIpcCloseMemHandle, bytes);
            });
          }};
}

}  // namespace rondel::cuda
