#include "ops/table.h"

#include "ops/common.h"

namespace rondel {
namespace ops {

#define RONDEL_OP_FILES(X)                                                                                   \
  X(binary_ops)                                                                                              \
  X(cast_ops) X(concat_ops) X(conv_ops) X(einsum_ops) X(expand_ops) X(gather_ops) X(identity_ops) X(if_ops)  \
      X(loop_ops) X(matmul_ops) X(normalization_ops) X(pad_ops) X(pool_ops) X(range_ops) X(recurrent_ops)    \
          X(reduce_ops) X(reshape_ops) X(resize_ops) X(scatter_ops) X(shape_ops) X(slice_ops) X(softmax_ops) \
              X(split_ops) X(top_ops) X(transpose_ops) X(unary_ops)

#define RONDEL_DECLARE(name) Ops name();
RONDEL_OP_FILES(RONDEL_DECLARE)

namespace {

const std::map<std::string_view, const Op*>& all_ops() {
  static const auto table = [] {
    std::map<std::string_view, const Op*> by_name;
#define RONDEL_LIST(name) name(),
    for (const Ops file : {RONDEL_OP_FILES(RONDEL_LIST)}) {
      for (const Op& op : file) by_name[op.name] = &op;
    }
    return by_name;
  }();
  return table;
}

}  // namespace

const Op* find_op(std::string_view name) {
  const auto found = all_ops().find(name);
  return found == all_ops().end() ? nullptr : found->second;
}

}  // namespace ops

std::vector<std::string_view> model_ops() {
  std::vector<std::string_view> names;
  for (const auto& [name, op] : ops::all_ops()) names.push_back(name);
  return names;
}

}  // namespace rondel
