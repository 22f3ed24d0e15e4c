#include "plan/map.h"

#include <algorithm>

#include "backend/number_loops.h"

namespace rondel::plan {
namespace {

template <int Bytes>
void copy_items(Grid<const void> from, Grid<void> to, int64_t rows, int64_t columns) {
  copy_one_by_one<Bytes>(from, to, rows, columns);
}

// The fewest axes that both shapes, of one size, are coarser forms of.
std::optional<Shape> common_refinement(Shape a, Shape b) {
  Shape result;
  while (!a.empty() && !b.empty()) {
    const int64_t size = std::min(a.back(), b.back());
    if (a.back() % size != 0 || b.back() % size != 0) return {};
    result.insert(result.begin(), size);
    if ((a.back() /= size) == 1) a.pop_back();
    if ((b.back() /= size) == 1) b.pop_back();
  }
  return result;
}

}  // namespace

Map::Map(const Value& result, const Values& inputs, Instruction instruction) : Step({result}, inputs) {
  for (size_t k = 0; k < inputs.size(); ++k) instruction.operands[k] = k + 1;
  instructions_.push_back(instruction);
  drop_repeated_operands();
}

// Also joins the axes that every operand walks as one.
void Map::order_by(size_t operand) {
  Axes order = memory_order(operands[operand]);
  std::erase_if(order, [&](int64_t axis) { return operands[0].shape[axis] == 1; });
  Axes kept;
  Shape shape;
  for (const int64_t axis : order) {
    const auto continues = [&](const Value& x) {
      return x.strides[kept.back()] == x.strides[axis] * x.shape[axis];
    };
    if (kept.empty() || !std::ranges::all_of(operands, continues)) {
      kept.emplace_back();
      shape.push_back(1);
    }
    kept.back() = axis;
    shape.back() *= operands[0].shape[axis];
  }
  for (Value& x : operands) {
    x.strides = picked(x.strides, kept);
    x.shape = shape;
  }
}

void Map::drop_repeated_operands() {
  for (size_t k = operands.size() - 1; k > 1; --k) {
    const size_t same = std::find(operands.begin() + 1, operands.end(), operands[k]) - operands.begin();
    if (same == k) continue;
    for (Instruction& instruction : instructions_) {
      for (uint8_t& slot : instruction.operands)
        slot = slot == k ? same : slot > k && slot < kMaxOperands ? slot - 1 : slot;
    }
    operands.erase(operands.begin() + k);
  }
}

bool Map::absorb(size_t operand, Map& inner) {
  if (operands.size() + inner.operands.size() - 2 > kMaxOperands) return false;
  if (instructions_.size() + inner.instructions_.size() > kMaxInstructions) return false;
  order_by(operand);
  inner.order_by(0);
  const std::optional<Shape> shape = common_refinement(operands[0].shape, inner.operands[0].shape);
  if (!shape) return false;

  if (inner.is_copy()) {
    operands[operand] = inner.operands[1];
  } else {
    // The inner instructions come first, and its inputs last.
    const size_t added = inner.instructions_.size();
    for (Instruction& instruction : instructions_) {
      for (uint8_t& slot : instruction.operands) {
        slot = slot >= kMaxOperands ? slot + added
               : slot == operand    ? kMaxOperands + added - 1
               : slot > operand     ? slot - 1
                                    : slot;
      }
    }
    operands.erase(operands.begin() + operand);
    instructions_.insert(instructions_.begin(), inner.instructions_.begin(), inner.instructions_.end());
    for (Instruction& instruction : std::span(instructions_).first(added)) {
      for (uint8_t& slot : instruction.operands)
        slot += slot > 0 && slot < kMaxOperands ? operands.size() - 1 : 0;
    }
    operands.insert(operands.end(), inner.operands.begin() + 1, inner.operands.end());
    if (instructions_.size() == added) origin = inner.origin;
  }
  for (Value& x : operands) x = *view_as(x, *shape);
  drop_repeated_operands();
  return true;
}

void Map::follow(size_t operand) {
  order_by(operand);
  is_ordered_ = true;
}

void Map::prepare() {
  if (!is_ordered_) order_by(0);
  const Value& result = operands[0];
  loops_.assign(std::max<int64_t>(0, 2 - result.rank()), Loop{1, {}});
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    Loop& loop = loops_.emplace_back(Loop{result.shape[axis], {}});
    for (size_t k = 0; k < operands.size(); ++k) loop.strides[k] = operands[k].strides[axis];
  }
  Loop& rows = loops_.end()[-2];
  const Loop& columns = loops_.back();
  if (!is_ordered_) {
    // Where an input lies in another order, its innermost axis becomes the rows: the block is then a
    // transpose.
    for (size_t k = operands.size() - 1; k > 0; --k) {
      const auto unit = std::find_if(loops_.begin(), loops_.end() - 1,
                                     [&](const Loop& loop) { return loop.strides[k] == 1; });
      if (std::abs(columns.strides[k]) > 1 && unit != loops_.end() - 1) std::swap(*unit, rows);
    }
    // Finding a tiny block takes longer than copying it.
    constexpr int64_t tiny_block = 32;
    if (is_copy() && rows.size * columns.size < tiny_block)
      std::swap(*std::ranges::max_element(loops_.begin(), loops_.end() - 1, {}, &Loop::size), rows);
  }

  code_ = instructions_;
  bool needs_all[kMaxOperands] = {true};
  const auto is_scalar = [&](size_t k) {
    return k < kMaxOperands && rows.strides[k] == 0 && columns.strides[k] == 0;
  };
  for (size_t i = 0; i < code_.size(); ++i) {
    Instruction& instruction = code_[i];
    auto& slots = instruction.operands;
    instruction.result = i + 1 == code_.size() ? 0 : kMaxOperands + i;
    if (math::commutes(instruction.function) && is_scalar(slots[0])) std::swap(slots[0], slots[1]);
    const int count = math::operand_count(instruction.function);
    instruction.by_scalar = count == 2 && is_scalar(slots[1]);
    for (int k = 0; k < count - (instruction.by_scalar ? 1 : 0); ++k) {
      if (slots[k] < kMaxOperands) needs_all[slots[k]] = true;
    }
  }
  int64_t registers = std::ssize(code_) - 1;
  for (size_t k = 0; k < operands.size(); ++k) {
    const bool is_flat =
        columns.size == 1 || (columns.strides[k] == 1 && (rows.size == 1 || rows.strides[k] == columns.size));
    access_[k] = is_flat ? Access::flat : needs_all[k] ? Access::strided : Access::scalar;
    if (access_[k] == Access::strided) ++registers;
  }
  numel_ = result.numel();
  item_size_ = item_size(result.dtype);
  block_ = is_copy() || registers == 0 ? numel_ : kBlockBytes / registers / 64 * 64 / item_size_;
  evaluate_ = number_kernels(kernels_, result.dtype).evaluate;
  copy_ = item_size_ == 4   ? kernels_.copy_words
          : item_size_ == 8 ? copy_items<8>
          : item_size_ == 2 ? copy_items<2>
                            : copy_items<1>;
  cost.flops = static_cast<double>(numel_) * static_cast<double>(code_.size());
  constexpr double work_per_instruction = 4;
  if (result.dtype == DType::float32)
    share_out(work_per_instruction * static_cast<double>(numel_) * static_cast<double>(code_.size() + 1),
              numel_);
}

void Map::run(const Frame& frame) const {
  const int64_t row = loops_.back().size;
  run_on(frame, frame.crew.share(numel_, row < numel_ / 16 ? row : 16));
}

void Map::run_on(const Frame& frame, Range elements) const {
  const size_t count = addresses.size();
  const Loop& rows = loops_.end()[-2];
  const Loop& columns = loops_.back();
  alignas(64) std::byte registers[kBlockBytes];
  void* slots[kMaxOperands + kMaxInstructions];
  std::byte* spare = registers;
  for (size_t i = 0; i + 1 < code_.size(); ++i, spare += block_ * item_size_) slots[kMaxOperands + i] = spare;
  // What each register was last filled from: a row that is broadcast need not be copied again.
  struct {
    const std::byte* from;
    int64_t height;
    int64_t width;
  } filled[kMaxOperands];
  for (size_t k = 0; k < count; ++k) filled[k].from = nullptr;

  for (int64_t done = elements.begin; done < elements.end;) {
    std::byte* data[kMaxOperands];
    for (size_t k = 0; k < count; ++k) data[k] = at<std::byte>(frame, k);
    int64_t index[2] = {};  // the column and the row
    for (int64_t rest = done, depth = 0; rest > 0; ++depth) {
      const Loop& loop = loops_.end()[-1 - depth];
      const int64_t position = rest % loop.size;
      rest /= loop.size;
      if (depth < 2) index[depth] = position;
      for (size_t k = 0; k < count; ++k) data[k] += position * loop.strides[k] * item_size_;
    }
    const int64_t room = std::min(block_, elements.end - done);
    const int64_t width = std::min(columns.size - index[0], room);
    const int64_t height =
        width < columns.size || rows.size == 1 ? 1 : std::min(rows.size - index[1], room / width);
    done += height * width;

    const auto grid = [&]<class Byte>(Byte* first, size_t k) {
      return Grid<Byte>{first, rows.strides[k], columns.strides[k]};
    };
    if (is_copy()) {
      copy_(grid(static_cast<const void*>(data[1]), 1), grid(static_cast<void*>(data[0]), 0), height, width);
      continue;
    }
    std::byte* next = spare;
    for (size_t k = 0; k < count; ++k) {
      slots[k] = data[k];
      if (access_[k] != Access::strided) continue;
      std::byte* const own = std::exchange(next, next + block_ * item_size_);
      if (height == 1 && columns.strides[k] == 1) continue;
      slots[k] = own;
      if (k == 0 || (filled[k].from == data[k] && filled[k].width == width && filled[k].height >= height))
        continue;
      copy_(grid(static_cast<const void*>(data[k]), k), {own, width, 1}, height, width);
      filled[k] = {data[k], height, width};
    }
    if (!evaluate_(code_, slots, height * width)) frame.fault.step = this;
    if (slots[0] != data[0]) copy_({slots[0], width, 1}, grid(static_cast<void*>(data[0]), 0), height, width);
  }
}

}  // namespace rondel::plan
