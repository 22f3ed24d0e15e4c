#include "ops/table.h"

#include <deque>

#include "ops/common.h"

namespace rondel {
namespace ops {

// clang-format off
#define RONDEL_OP_FILES(X) \
  X(rare_activations) X(binary) X(cast) X(check) X(concat) X(conv) X(cumulative) X(einsum) X(expand) X(fourier) \
  X(gather) X(identity) X(if) X(loop) X(masks) X(quantize) X(integer_gemm) X(sequence) X(transcendental) \
  X(matmul) X(non_zero) X(normalization) X(pad) X(pool) X(random) X(range) X(recurrent) X(reduce) X(reshape) \
  X(resize) X(scatter) X(shape) X(slice) X(softmax) X(split) X(recurrent_stack) X(top) X(transpose) X(unary)
// clang-format on

#define RONDEL_DECLARE(file) Ops file##_ops();
RONDEL_OP_FILES(RONDEL_DECLARE)

namespace {

std::string gradient_name(std::string_view op) {
  return std::string(op.starts_with("rondel.") ? "" : "rondel.").append(op).append("Gradient");
}

struct Table {
  std::map<std::string_view, const Op*> by_name;
  std::deque<std::string> gradient_names;
  std::deque<Op> gradients;

  Table() {
#define RONDEL_LIST(file) file##_ops(),
    for (const Ops file : {RONDEL_OP_FILES(RONDEL_LIST)}) {
      for (const Op& op : file) {
        by_name[op.name] = &op;
        if (kIsRuntimeOnly || op.gradient == nullptr) continue;
        const Op& gradient =
            gradients.emplace_back(gradient_of(op, gradient_names.emplace_back(gradient_name(op.name))));
        by_name[gradient.name] = &gradient;
      }
    }
  }
};

const std::map<std::string_view, const Op*>& all_ops() {
  static const Table& table = *new Table;  // models may outlive static objects
  return table.by_name;
}

}  // namespace

const Op* find_op(std::string_view name) {
  const auto found = all_ops().find(name);
  return found == all_ops().end() ? nullptr : found->second;
}

const Op* find_gradient(const Op& op) { return find_op(gradient_name(op.name)); }

}  // namespace ops

std::vector<std::string_view> model_ops() {
  std::vector<std::string_view> names;
  for (const auto& [name, op] : ops::all_ops()) names.push_back(name);
  return names;
}

}  // namespace rondel
