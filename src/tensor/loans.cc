#include "tensor/loans.h"

#include <list>
#include <mutex>

#include "base/system_sharing.h"

namespace rondel {
namespace {

struct Loan {
  std::shared_ptr<std::byte> block;
  std::shared_ptr<void> event;
  system::File watcher;
};

struct Loans {
  std::mutex mutex;
  std::list<Loan> open;
};

// Never destroyed: at exit, CUDA may have shut down first.
Loans& loans() {
  static auto* const instance = new Loans;
  return *instance;
}

}  // namespace

std::pair<std::string, system::File> lend(const CudaQueue& queue, std::shared_ptr<std::byte> block) {
  collect_loans();
  auto [ticket, event] = cuda_module().export_memory(queue, block.get());
  auto [watcher, token] = system::create_lifeline();
  const std::lock_guard lock(loans().mutex);
  loans().open.push_back({std::move(block), std::move(event), std::move(watcher)});
  return {std::move(ticket), std::move(token)};
}

std::shared_ptr<std::byte> borrow_from_lender(Device device, std::string_view ticket, system::File token) {
  // Members go in reverse order: the mapping first.
  const auto both = std::make_shared<std::pair<system::File, std::shared_ptr<std::byte>>>(
      std::move(token), cuda_module(device).import_memory(device.index, ticket));
  return {both, both->second.get()};
}

void collect_loans() {
  const std::unique_lock lock(loans().mutex, std::try_to_lock);
  if (lock) loans().open.remove_if([](const Loan& loan) { return !system::has_tokens(loan.watcher); });
}

}  // namespace rondel
