// SizeProgram, the part of a plan that binds it to a call: it computes the open sizes from the call's inputs,
// and checks the guards. That takes a few nanoseconds for each distinct expression, and allocates nothing.
#pragma once

#include "plan/size.h"
#include "rondel/model.h"

namespace rondel::plan {

enum class SizeOp : uint8_t {
  axis,     // the size of input a along axis b
  element,  // element b of input a, as `encoded` gives it
  add,
  multiply,
  divide,
  minimum,
  maximum,
  less,   // 1 or 0
  equal,  // 1 or 0
  call,   // formula a
};

// The result of an op from `add` to `equal`. Empty on overflow, or for a division by zero.
std::optional<int64_t> apply(SizeOp op, int64_t a, int64_t b);
// The result of the op `element`. Elements of an input that has no data count as zero.
int64_t read_element(const TensorView& input, int64_t index);

class SizeProgram {
 public:
  size_t table_size() const { return table_size_; }
  // Whether it reads an element of an input that has no data.
  bool reads_missing_data(std::span<const TensorView> inputs) const;
  int64_t nbytes() const { return std::ssize(instructions_) * int64_t{sizeof(Instruction)}; }

  // Fills the table. Returns false if the inputs have other dtypes or ranks, or if a guard fails.
  bool bind(std::span<const TensorView> inputs, int64_t* table) const;
  // Whether a table that `bind` has filled is right for these inputs too.
  bool is_bound(std::span<const TensorView> inputs, const int64_t* table) const;

 private:
  friend class SizeTrace;

  // An input's dtype, and each of its sizes: a number, or an entry of the table.
  struct Input {
    DType dtype;
    std::vector<BoundSize> shape;
  };
  // table[slot] = op(a, b), which must be from `least` to `most`.
  struct Instruction {
    SizeOp op;
    int64_t slot;
    BoundSize a;
    BoundSize b;
    int64_t least;
    int64_t most;
  };
  struct Call {
    std::vector<BoundSize> arguments;
    Formula formula;
  };

  bool have_ranks(std::span<const TensorView> inputs) const;
  std::optional<int64_t> evaluate(const Instruction& instruction, std::span<const TensorView> inputs,
                                  const int64_t* table) const;

  std::vector<Input> inputs_;
  std::vector<Instruction> instructions_;
  std::vector<size_t> elements_;  // the indices of the instructions whose op is `element`
  std::vector<Call> calls_;
  size_t table_size_ = 1;
};

}  // namespace rondel::plan
