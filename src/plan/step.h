// A Step is one call in a program. Running it neither allocates nor throws.
#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "backend/graph_kernels.h"
#include "plan/value.h"

namespace rondel::plan {

// A range that a user has put around some nodes.
struct RangeLabel {
  std::string name;
  int color;
  std::shared_ptr<const RangeLabel> outer;
};

// Throws if it lies too deep.
std::shared_ptr<const RangeLabel> make_label(std::string name, int color,
                                             std::shared_ptr<const RangeLabel> outer);

// The node of a graph that a step came from.
struct Origin {
  std::string_view op;
  std::string name;
  std::string scope;                             // the layers that it is in, as "encoder/lstm"
  std::shared_ptr<const RangeLabel> range = {};  // the innermost
};

// What a step does in a run, for profiles.
struct Cost {
  double flops = 0;
  double nbytes = 0;
  double reread_bytes = 0;   // the size of what it reads many times over, if anything
  double program_bytes = 0;  // of its program's constants and arena
};

// As in: Conv "stem"
std::string describe(const Origin& origin);

// Why a run stopped. The numbers are the step's to explain.
struct Fault {
  const Step* step = nullptr;
  int64_t value = 0;
  int64_t where = 0;

  explicit operator bool() const { return step != nullptr; }
  [[noreturn]] void raise() const;
};

struct Frame {
  const uintptr_t* bases;
  Fault& fault;  // only a step with one thread may set it
  Crew crew;
};

struct Address {
  int64_t base = 0;  // 0 for a constant, 1 for the arena, and then the ports
  int64_t offset = 0;
};

class Map;

class Step {
 public:
  Step(Values written, const Values& read);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  // Called once the operands are final.
  virtual void prepare() {}
  // If `threads` is above 1, every member of the crew makes the call.
  virtual void run(const Frame& frame) const = 0;
  virtual std::string explain(const Fault& /*fault*/) const { return {}; }

  // A guard's fault means that the program does not fit these inputs, though another would.
  virtual bool is_guard() const { return false; }
  // Whether it fills its first operand's buffer in pieces, and runs `epilogue` on each.
  virtual bool takes_epilogue() const { return false; }

  template <class T = float>
  T* at(const Frame& frame, size_t operand) const {
    const Address& address = addresses[operand];
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<T*>(frame.bases[address.base] + address.offset);
  }

  Values operands;  // those that it writes come first; cleared once the program is built
  size_t writes;
  std::vector<Address> addresses;
  int threads = 1;  // as many as it has work for
  double work = 0;  // that they share, in multiply-adds
  const Map* epilogue = nullptr;
  const Origin* origin = nullptr;
  size_t sequence = 0;
  Cost cost;

 protected:
  // Sets `work` and `threads`.
  void share_out(double multiply_adds, int64_t pieces);

  const GraphKernels& kernels_;
};

// The kernels for float32, float64, int64 or uint64.
const NumberKernels& number_kernels(const GraphKernels& kernels, DType dtype);

}  // namespace rondel::plan
