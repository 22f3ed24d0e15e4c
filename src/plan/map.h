// The step for all elementwise work and all strided copies. It runs a short formula over blocks that stay in
// L1, so a chain of functions reads and writes memory once.
#pragma once

#include "plan/step.h"

namespace rondel::plan {

class Map : public Step {
 public:
  // All the operands have one shape and dtype.
  Map(const Value& result, const Values& inputs, Instruction instruction);
  Map(const Value& result, const Value& source) : Step({result}, {source}) {}

  bool is_copy() const { return instructions_.empty(); }

  // Takes over the work of the map that makes all of an operand. False if the two do not fit together.
  bool absorb(size_t operand, Map& inner);
  // Goes through the elements in the order of this operand's buffer, as an epilogue must.
  void follow(size_t operand);

  void prepare() override;
  void run(const Frame& frame) const override;
  void run_on(const Frame& frame, Range elements) const;
  std::string explain(const Fault& /*fault*/) const override { return "an integer is divided by zero"; }

 private:
  // Slots below kMaxOperands are operands; then comes one for each instruction.
  static constexpr size_t kMaxOperands = 10;
  static constexpr size_t kMaxInstructions = 20;
  static constexpr int64_t kBlockBytes = 12 << 10;

  // A loop over the operands: all but the last two are walked one by one.
  struct Loop {
    int64_t size;
    int64_t strides[kMaxOperands];
  };
  enum class Access : uint8_t { flat, scalar, strided };

  void order_by(size_t operand);
  void drop_repeated_operands();

  std::vector<Instruction> instructions_;
  bool is_ordered_ = false;

  std::vector<Instruction> code_;
  std::vector<Loop> loops_;
  Access access_[kMaxOperands] = {};
  int64_t numel_ = 0;
  int64_t item_size_ = 0;
  int64_t block_ = 0;  // elements
  Evaluate evaluate_ = nullptr;
  CopyGrid copy_ = nullptr;
};

}  // namespace rondel::plan
