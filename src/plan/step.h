// Step, one kernel call in a program. Running a step neither allocates nor throws; errors are Faults.
//
// An op needs a subclass of its own only for a loop that operations.h cannot express. The subclass passes its
// operands to Step's constructor, overrides `run`, and is added to a plan with Builder::emit. It keeps each
// Size that it needs as a BoundSize, and reads it in a run as frame[size].
#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "backend/graph_kernels.h"
#include "plan/value.h"

namespace rondel::plan {

// A profiling range that a user has put around some nodes.
struct RangeLabel {
  std::string name;
  int color;
  std::shared_ptr<const RangeLabel> outer;
};

// Makes a range inside `outer`, which may be null. Throws if ranges are nested too deeply.
std::shared_ptr<const RangeLabel> make_label(std::string name, int color,
                                             std::shared_ptr<const RangeLabel> outer);

// The node of a graph that a step came from.
struct Origin {
  std::string_view op;
  std::string name;
  std::string scope;                             // the layers that the node is in, as "encoder/lstm"
  std::shared_ptr<const RangeLabel> range = {};  // the innermost range around the node
};

// What a step does in a run, for profiles.
template <class Number>
struct Cost {
  Number flops = 0;
  Number nbytes = 0;  // read and written
  // The size of the data that the step reads many times over, or else of the program's constants and arena.
  Number working_set = 0;
};

// The node's op and name for messages, as in: Conv "stem"
std::string describe(const Origin& origin);

// Why a run stopped; false if it did not. The step chooses what the numbers mean, and its `explain`
// turns them into a message.
struct Fault {
  const Step* step = nullptr;
  int64_t value = 0;
  int64_t limit = 0;
  int64_t where = 0;

  explicit operator bool() const { return step != nullptr; }
  // Throws an Error with the node's name and the step's explanation.
  [[noreturn]] void raise() const;
};

class Lookahead;

// What a step is given for one run.
struct Frame {
  const uintptr_t* bases;  // the addresses that Address::base indexes
  const int64_t* sizes;    // the table that the plan's SizeProgram has filled
  Fault& fault;            // only a step that runs on one thread may set it
  WorkerContext workers;
  Lookahead* lookahead = nullptr;  // in a loop that has large slices
  int64_t band_shift = 0;  // bytes to add to the address of a buffer that holds only a band of its rows

  int64_t operator[](BoundSize size) const { return size.in(sizes); }
};

// Where an operand lies in a run: at Frame::bases[base] plus `offset` bytes.
struct Address {
  int64_t base = 0;  // 0 for a constant, whose offset is its address; 1 for the arena; then the ports
  BoundSize offset = 0;
  int64_t band_mask = 0;  // all ones if Frame::band_shift applies
};

class Map;

class Step {
 public:
  // The operands are numbered in this order: those in `written`, and then those in `read`.
  Step(Values written, const Values& read);
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  // Called once the operands are final, which is after fusion and before `run`.
  virtual void prepare() {}
  // If `threads` is above 1, every worker in `frame.workers` makes the call, and does its own share.
  virtual void run(const Frame& frame) const = 0;
  // The error message for a fault that this step has set.
  virtual std::string explain(const Fault& /*fault*/) const { return {}; }

  // Does the step's work on Sizes, with the functions of contents.h. Returns false if it cannot.
  virtual bool trace() const { return false; }
  // Whether the step only casts its dense second operand to its first.
  virtual bool is_cast() const { return false; }
  // If the step only sums its dense second operand, as [outer, size, inner], over the middle axis: those
  // sizes.
  virtual Sizes summed_shape() const { return {}; }
  // Whether the step fills its first operand's buffer in pieces, and runs `epilogue` on each piece.
  virtual bool takes_epilogue() const { return false; }

  // Whether the step cannot fault, and has `emit_batched`. Such a step may be moved out of a loop.
  virtual bool is_pure() const { return false; }
  // Emits steps that do this one's work many times over. Each of `batched` is an operand with one more axis
  // in front.
  virtual void emit_batched(const Values& /*batched*/) const {}

  std::span<const Value> written() const { return std::span(operands).first(writes); }
  std::span<const Value> read() const { return std::span(operands).subspan(writes); }

  // The address of an operand's first element in this run.
  template <class T = float>
  T* at(const Frame& frame, size_t operand) const {
    const Address& address = addresses[operand];
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<T*>(frame.bases[address.base] + frame[address.offset] +
                                (frame.band_shift & address.band_mask));
  }

  // What only planning needs. `run` cannot use these, as they are cleared once the program is built.
  Values operands;  // the written ones first
  struct Estimate {
    Size threads = 1;  // as many as the step has work for
    Size work = 0;     // the multiply-adds that the threads share
    Cost<Size> cost;
  } estimate;

  size_t writes;                   // how many operands the step writes
  std::vector<Address> addresses;  // one for each operand
  BoundSize threads = 1;           // from `estimate`
  bool is_unbounded = false;       // `cost` may say far too little of its length, as for a loop
  bool is_fused = false;           // an earlier step runs it, and only fused steps lie between the two
  const Map* epilogue = nullptr;   // elementwise work that is fused into this step
  const Origin* origin = nullptr;
  size_t sequence = 0;   // the step's position in the order of emission
  Cost<BoundSize> cost;  // from `estimate`

 protected:
  // Estimates the work and the threads, for work that can be split into at most `pieces` parts.
  void share_out(Size multiply_adds, Size pieces);

  const GraphKernels& kernels_;
};

// The steps that it takes to fill `buffer`, in order, given the buffers for which is_known(buffer) holds.
std::vector<Step*> steps_towards(Buffer& buffer, const std::function<bool(Buffer&)>& is_known);

// The kernels for `dtype`, which is float32, float64, int64 or uint64.
const NumberKernels& number_kernels(const GraphKernels& kernels, DType dtype);

}  // namespace rondel::plan
