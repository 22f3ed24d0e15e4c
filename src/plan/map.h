// Map, the step for all elementwise work and all strided copies. It runs a short formula over blocks that
// stay in L1, so a chain of functions reads and writes memory once. Casts to and from the dtype that it
// computes in happen on those blocks too.
#pragma once

#include "plan/map_kernel.h"
#include "plan/step.h"

namespace rondel::plan {

class Map : public Step {
 public:
  // Applies one function. All the operands have the same shape and dtype.
  Map(const Value& result, const Values& inputs, Instruction instruction);
  // Copies `source` to `result`.
  Map(const Value& result, const Value& source) : Step({result}, {source}), dtype_(result.dtype) {}

  // Does the work of several maps of one shape, none of which has been fused. Each may read the results of
  // those before it, as they were written. Only `kept` of the results are stored. Null if that is past a
  // map's limits.
  static std::unique_ptr<Map> joined(std::span<Map* const> members, const Values& kept);

  bool is_copy() const { return instructions_.empty(); }
  // Null unless it applies exactly one function, as it does before fusion.
  const Instruction* only_instruction() const {
    return instructions_.size() == 1 ? instructions_.data() : nullptr;
  }
  bool is_pure() const override;
  void emit_batched(const Values& batched) const override;

  // Fuses in `inner`, the map that writes all of this operand. Returns false if the two cannot be fused.
  bool absorb(size_t operand, Map& inner);
  // Makes this map walk its elements in the memory order of this operand, as an epilogue must.
  void follow(size_t operand);
  // Takes over a cast between an operand and `other`, a dense value with the same order of elements: the
  // source of an input, or the destination of the result. The operand must be all of its buffer.
  void absorb_cast(size_t operand, const Value& other);

  bool trace() const override;
  void prepare() override { prepare_with(nullptr); }
  // The same, with compiled loops that go into `machine_code`, unless that is null.
  void prepare_with(MachineCode* machine_code);
  void run(const Frame& frame) const override;
  // Runs on an interval of the elements only. This is how a step runs its epilogue.
  void run_on(const Frame& frame, Interval elements) const {
    is_flat_ ? run_flat(frame, elements) : run_strided(frame, elements);
  }
  std::string explain(const Fault& /*fault*/) const override { return "an integer is divided by zero"; }

 private:
  static constexpr int64_t kBlockBytes = 12 << 10;  // for all the registers together, unless there are many
  static constexpr int64_t kRegisterBytes = 32 << 10;

  // One loop of the nest, with each operand's stride. The last two loops are a block's rows and columns; the
  // others are walked one index at a time.
  struct Loop {
    Size size;
    Sizes strides;
  };
  // How the kernel reaches a block of an operand: it is contiguous, it is read where it lies in some other
  // layout, or it goes through a contiguous copy, which is cast if the operand has another dtype.
  enum class Access : uint8_t { flat, in_place, copied };

  Map(const Values& results, const Values& inputs) : Step(results, inputs), dtype_(results[0].dtype) {}

  void order_by(size_t operand);
  void drop_repeated_operands();
  static std::optional<x86::Layout> layout_of(size_t operand, const Loop& rows, const Loop& columns);
  // Fills `stored_` and finishes the kernel. Returns how many operands go through a copy.
  int64_t choose_accesses(const Loop& rows, const Loop& columns, MachineCode* machine_code);
  void run_flat(const Frame& frame, Interval elements) const;
  void run_strided(const Frame& frame, Interval elements) const;
  // Copy a block between an operand and a contiguous register.
  void load(size_t operand, Grid<const void> from, int64_t height, int64_t width, std::byte* to) const;
  void store(size_t operand, const std::byte* from, int64_t height, int64_t width, Grid<void> to) const;
  // The nest of loops for the operands as they lie, from the outermost. It has at least two.
  std::vector<Loop> loop_nest() const;

  std::vector<Instruction> instructions_;
  std::vector<uint8_t> stored_instructions_;  // for each result, the index of its instruction
  DType dtype_;                               // that it computes in
  bool is_ordered_ = false;                   // set by `follow`

  // Set by `prepare`.
  MapKernel kernel_;
  // For each loop its size, and then each operand's stride: in the first if none is open, and else in the
  // second.
  std::vector<int64_t> nest_;
  std::vector<BoundSize> open_nest_;
  bool is_flat_ = false;  // there is one loop, and no operand is copied
  bool is_row_by_row_ = false;
  BoundSize numel_ = 0;
  BoundSize row_size_ = 0;
  int64_t item_size_ = 0;
  int64_t block_ = 0;  // elements in a block
  struct Storing {
    DType dtype;
    Access access;
    int64_t item_size;
    CopyGrid copy;
  };
  std::vector<Storing> stored_;  // for each operand
};

}  // namespace rondel::plan
