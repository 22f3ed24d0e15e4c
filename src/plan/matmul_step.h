// The step for float32 matmuls. `contraction` in operations.h emits it.
#pragma once

#include "plan/builder.h"

namespace rondel::plan {

// A batch of GEMMs: out[g] = bias + left[g] * right[g], for operands of three axes.
class MatMulStep : public Step {
 public:
  enum Operand : uint8_t { kOut, kLeft, kRight, kBias };

  // `packed`, unless it is absent, is read in place of `right`. `bias` may be absent.
  MatMulStep(const Value& out, const Value& left, const Value& right, const Value& packed, const Value& bias,
             Precision precision);

  bool takes_epilogue() const override { return true; }
  void run(const Frame& frame) const override;

  bool is_pure() const override { return is_packed_ || operands.size() <= kBias; }
  // Packed weights and a bias must be the same for the whole batch.
  void emit_batched(const Values& batched) const override;

  bool is_packed() const { return is_packed_; }
  // Emits a step that packs the right-hand side, which this one then reads. It pays if this one runs many
  // times.
  void pack_right();
  // As `emit_batched` for a step that is not packed, but returns the sum of the batch's results.
  static Value summed(const Value& lefts, const Value& rights);

 private:
  struct Strides {
    BoundSize group;
    BoundSize row;
  };

  void read_packed(const Value& packed);

  Size planned_depth_;
  BoundSize groups_;
  BoundSize rows_;
  BoundSize depth_;
  BoundSize columns_;
  bool is_transposed_;
  bool is_packed_ = false;
  int64_t rows_per_worker_;  // with fewer, the workers divide the columns
  Precision precision_;
  Strides out_;
  Strides left_;
  Strides right_;
};

// Packs matrices [groups, depth, columns] that change between runs. Their sizes are fixed.
Value packed_in_each_run(const Value& matrices);

}  // namespace rondel::plan
