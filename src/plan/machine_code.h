// The compiled loops of one program. They lie together, so that they take few pages and one system call.
#pragma once

#include <map>
#include <string>

#include "base/interval.h"
#include "system/process.h"

namespace rondel::plan {

class MachineCode {
 public:
  MachineCode() = default;
  MachineCode(const MachineCode&) = delete;
  MachineCode& operator=(const MachineCode&) = delete;
  ~MachineCode() {
    if (memory_ != nullptr) system::unmap(memory_, nbytes_);
  }

  // Returns the offset that this function will have. Equal functions share one.
  int64_t add(const std::string& function) {
    const auto [entry, is_new] = offsets_.emplace(function, nbytes_);
    if (is_new) nbytes_ += round_up(std::ssize(function), kAlignment);
    return entry->second;
  }

  // Makes the functions ready to run. Returns false if the system does not allow it.
  bool install() {
    if (offsets_.empty()) return true;
    std::string all(nbytes_, '\0');
    for (const auto& [function, offset] : offsets_) function.copy(&all[offset], function.size());
    offsets_.clear();
    memory_ = system::map_executable(all);
    return memory_ != nullptr;
  }

  template <class Function>
  Function at(int64_t offset) const {
    return reinterpret_cast<Function>(memory_ + offset);
  }

 private:
  static constexpr int64_t kAlignment = 64;

  std::map<std::string, int64_t> offsets_;
  // No function is at offset 0, since Clang's UndefinedBehaviorSanitizer reads the bytes before one.
  int64_t nbytes_ = kAlignment;
  std::byte* memory_ = nullptr;
};

}  // namespace rondel::plan
