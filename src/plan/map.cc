#include "plan/map.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "backend/number_loops.h"
#include "cast/cast_values.h"
#include "plan/contents.h"
#include "plan/lookahead.h"
#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

template <int Bytes>
void copy_items(Grid<const void> from, Grid<void> to, int64_t rows, int64_t columns) {
  copy_one_by_one<Bytes>(from, to, rows, columns);
}

CopyGrid copy_kernel(const GraphKernels& kernels, int64_t item_bytes) {
  switch (item_bytes) {
    case 8:
      return copy_items<8>;
    case 4:
      return kernels.copy_words;
    case 2:
      return copy_items<2>;
    default:
      return copy_items<1>;
  }
}

template <class Byte>
bool is_contiguous(Grid<Byte> grid, int64_t height, int64_t width) {
  return (width == 1 || grid.column_stride == 1) && (height == 1 || grid.row_stride == width);
}

// The shape with the fewest axes from which both `a` and `b` follow by merging adjacent axes. The two have
// the same number of elements.
std::optional<Sizes> common_refinement(Sizes a, Sizes b) {
  Sizes result;
  while (!a.empty() && !b.empty()) {
    if (a.back().example() > b.back().example()) std::swap(a, b);
    result.insert(result.begin(), a.back());
    if (are_kept_equal(a.back(), b.back())) {
      b.pop_back();
    } else if (const std::optional<Size> rest = exact_quotient(b.back(), a.back())) {
      b.back() = *rest;
    } else {
      return {};
    }
    a.pop_back();
  }
  return result;
}

}  // namespace

Map::Map(const Value& result, const Values& inputs, Instruction instruction)
    : Step({result}, inputs), dtype_(result.dtype) {
  for (size_t k = 0; k < inputs.size(); ++k) instruction.operands[k] = k + 1;
  instructions_.push_back(instruction);
  drop_repeated_operands();
}

// Puts every operand's axes in the memory order of this one, and merges adjacent axes that all the operands
// walk as one.
void Map::order_by(size_t operand) {
  Axes order = memory_order(operands[operand]);
  std::erase_if(order, [&](int64_t axis) { return operands[0].shape[axis] == 1; });
  Axes kept;
  Sizes shape;
  for (const int64_t axis : order) {
    const auto continues = [&](const Value& x) {
      return are_kept_equal(x.strides[kept.back()], x.strides[axis] * x.shape[axis]);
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
      for (uint8_t& slot : instruction.operands) {
        if (slot == k) {
          slot = same;
        } else if (slot > k && slot < kMaxOperands) {
          --slot;
        }
      }
    }
    operands.erase(operands.begin() + k);
  }
}

bool Map::absorb(size_t operand, Map& inner) {
  // Each fusion walks the whole formula, so a long chain is cut into short ones.
  constexpr size_t most_operands = 10;
  constexpr size_t most_instructions = 20;
  if (writes > 1 || inner.writes > 1 || operands.size() + inner.operands.size() - 2 > most_operands)
    return false;
  if (instructions_.size() + inner.instructions_.size() > most_instructions) return false;
  order_by(operand);
  inner.order_by(0);
  const std::optional<Sizes> shape = common_refinement(operands[0].shape, inner.operands[0].shape);
  if (!shape) return false;

  if (inner.is_copy()) {
    operands[operand] = inner.operands[1];
  } else {
    // The inner map's instructions go before this map's, and its inputs go after this map's.
    const size_t added = inner.instructions_.size();
    for (Instruction& instruction : instructions_) {
      for (uint8_t& slot : instruction.operands) {
        if (slot >= kMaxOperands) {
          slot += added;
        } else if (slot == operand) {
          slot = kMaxOperands + added - 1;
        } else if (slot > operand) {
          --slot;
        }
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

std::unique_ptr<Map> Map::joined(std::span<Map* const> members, const Values& kept) {
  Values inputs;
  std::vector<Instruction> instructions;
  std::map<const Buffer*, size_t> slots;  // of the members' results
  std::vector<uint8_t> stored(kept.size(), kMaxInstructions);
  const auto slot_of = [&](const Value& x) {
    if (slots.contains(x.buffer)) return slots.at(x.buffer);
    const size_t k = std::ranges::find(inputs, without_unit_axes(x)) - inputs.begin();
    if (k == inputs.size()) inputs.push_back(without_unit_axes(x));
    return kept.size() + k;
  };
  for (const Map* const member : members) {
    const Value& result = member->operands[0];
    Instruction instruction =
        member->is_copy() ? Instruction{Function::identity, 0, {1}} : member->instructions_[0];
    for (uint8_t& slot : std::span(instruction.operands, math::operand_count(instruction.function)))
      slot = slot_of(member->operands[slot]);
    if (kept.size() + inputs.size() > kMaxOperands || instructions.size() == kMaxInstructions) return nullptr;
    const size_t k = std::ranges::find(kept, result) - kept.begin();
    const size_t source = instruction.operands[0] - kMaxOperands;
    // A copy of a member's result needs no instruction, unless that result is already stored elsewhere.
    const bool is_free = member->is_copy() && instruction.operands[0] >= kMaxOperands &&
                         (k == kept.size() || std::ranges::count(stored, source) == 0);
    if (!is_free) instructions.push_back(instruction);
    const size_t own = is_free ? source : instructions.size() - 1;
    slots[result.buffer] = kMaxOperands + own;
    if (k < kept.size()) stored[k] = own;
  }
  Values results;
  for (const Value& x : kept) results.push_back(without_unit_axes(x));
  std::unique_ptr<Map> map(new Map(results, inputs));
  map->instructions_ = std::move(instructions);
  if (kept.size() > 1) map->stored_instructions_ = std::move(stored);
  map->origin = members.back()->origin;
  return map;
}

bool Map::is_pure() const {
  return is_copy() || is_floating(dtype_) || !math::divides(instructions_[0].function);
}

void Map::emit_batched(const Values& batched) const {
  if (is_copy()) return copy_into(batched[0], batched[1]);
  Values inputs;
  const Instruction& instruction = instructions_[0];  // the only one, before fusion
  for (const uint8_t slot : std::span(instruction.operands, math::operand_count(instruction.function)))
    inputs.push_back(batched[slot]);
  batched[0].builder().emit<Map>(batched[0], inputs, instruction);
}

void Map::follow(size_t operand) {
  order_by(operand);
  is_ordered_ = true;
}

void Map::absorb_cast(size_t operand, const Value& other) {
  Value& x = operands[operand];
  x = {other.buffer, other.dtype, x.shape, x.strides, other.offset};
}

bool Map::trace() const {
  const Value& result = operands[0];
  if (is_copy()) return set_traced(result, traced(operands[1])), true;
  if (result.dtype == DType::uint64) return false;
  const Instruction& instruction = instructions_[0];  // the only one, before fusion
  std::vector<Sizes> by_element(result.numel().fixed());
  for (int k = 0; k < math::operand_count(instruction.function); ++k) {
    const Sizes contents = traced(operands[instruction.operands[k]]);
    for (size_t i = 0; i < contents.size(); ++i) by_element[i].push_back(contents[i]);
  }
  Sizes contents;
  for (const Sizes& each : by_element)
    contents.push_back(
        traced_function(instruction, each, result, number_kernels(kernels_, result.dtype).evaluate));
  set_traced(result, contents);
  return true;
}

std::vector<Map::Loop> Map::loop_nest() const {
  const Value& result = operands[0];
  std::vector<Loop> loops(std::max<int64_t>(0, 2 - result.rank()), {1, Sizes(operands.size())});
  for (int64_t axis = 0; axis < result.rank(); ++axis) {
    Loop& loop = loops.emplace_back(Loop{result.shape[axis], {}});
    for (const Value& x : operands) loop.strides.push_back(x.strides[axis]);
  }
  if (is_ordered_) return loops;
  Loop& rows = loops.end()[-2];
  const Loop& columns = loops.back();
  // Where an input lies in another order, its innermost axis becomes the rows: the block is then a transpose.
  for (size_t k = operands.size() - 1; k > 0; --k) {
    const auto unit = std::find_if(loops.begin(), loops.end() - 1,
                                   [&](const Loop& loop) { return loop.strides[k].example() == 1; });
    if (std::abs(columns.strides[k].example()) > 1 && unit != loops.end() - 1) std::swap(*unit, rows);
  }
  // Locating a tiny block takes longer than copying it, so the longest outer loop becomes the rows.
  constexpr int64_t tiny_block = 32;
  const auto length = [](const Loop& loop) { return loop.size.example(); };
  if (is_copy() && length(rows) * length(columns) < tiny_block)
    std::swap(*std::ranges::max_element(loops.begin(), loops.end() - 1, {}, length), rows);
  return loops;
}

int64_t Map::assign_registers() {
  code_ = instructions_;
  if (is_copy()) return 0;
  std::vector<size_t> last_read(code_.size());
  for (size_t i = 0; i < code_.size(); ++i) {
    for (const uint8_t slot : code_[i].operands) {
      if (slot >= kMaxOperands) last_read[slot - kMaxOperands] = i;
    }
  }
  const size_t first_register = operands.size();
  size_t end = first_register;
  std::vector<uint8_t> spare;
  for (size_t i = 0; i < code_.size(); ++i) {
    for (uint8_t& slot : code_[i].operands) {
      if (slot < kMaxOperands) continue;
      const size_t source = slot - kMaxOperands;
      slot = code_[source].result;
      if (slot >= first_register && last_read[source] == i && std::ranges::count(spare, slot) == 0)
        spare.push_back(slot);
    }
    size_t result = std::ranges::find(stored_instructions_, i) - stored_instructions_.begin();
    if (writes == 1) result = i + 1 == code_.size() ? 0 : 1;
    if (result >= writes) {
      if (spare.empty()) spare.push_back(end++);
      result = spare.back();
      spare.pop_back();
    }
    code_[i].result = result;
  }
  return static_cast<int64_t>(end - first_register);
}

void Map::prepare() {
  if (!is_ordered_) order_by(0);
  const Value& result = operands[0];
  const std::vector<Loop> loops = loop_nest();
  const Loop& rows = loops.end()[-2];
  const Loop& columns = loops.back();
  Sizes nest;
  for (const Loop& loop : loops) {
    nest.push_back(loop.size);
    nest.insert(nest.end(), loop.strides.begin(), loop.strides.end());
  }
  const bool is_open = !std::ranges::all_of(nest, &Size::is_number);
  nest_ = is_open ? Shape() : fixed(nest);
  if (is_open) open_nest_.assign(nest.begin(), nest.end());

  registers_ = assign_registers();
  // A long row is a block by itself, so that an operand with one number for each row need not be spread out.
  constexpr int64_t long_row = 192;
  is_row_by_row_ = false;
  for (size_t k = 0; k < operands.size() && columns.size.example() >= long_row; ++k) {
    // One row that is the same for all need not be read again either.
    const int64_t stride = rows.strides[k].example();
    is_row_by_row_ |= stride != 0 && stride != columns.size.example();
  }
  const auto is_scalar = [&](size_t k) {
    return k >= writes && k < operands.size() && (is_row_by_row_ || are_kept_equal(rows.strides[k], 0)) &&
           are_kept_equal(columns.strides[k], 0);
  };
  bool needs_all[kMaxOperands] = {};
  std::fill_n(needs_all, writes, true);
  for (Instruction& instruction : code_) {
    auto& slots = instruction.operands;
    if (instruction.function == Function::subtract && is_scalar(slots[0]))
      instruction.function = Function::subtract_from;
    if ((math::commutes(instruction.function) || instruction.function == Function::subtract_from) &&
        is_scalar(slots[0]))
      std::swap(slots[0], slots[1]);
    const int count = math::operand_count(instruction.function);
    instruction.by_scalar = count == 2 && is_scalar(slots[1]);
    for (int k = 0; k < count - (instruction.by_scalar ? 1 : 0); ++k) {
      if (slots[k] < operands.size()) needs_all[slots[k]] = true;
    }
  }
  int64_t copies = 0;
  stored_.clear();
  for (size_t k = 0; k < operands.size(); ++k) {
    const bool is_flat =
        columns.size == 1 || (are_kept_equal(columns.strides[k], 1) &&
                              (rows.size == 1 || are_kept_equal(rows.strides[k], columns.size)));
    Access access = is_flat ? Access::flat : needs_all[k] || is_copy() ? Access::strided : Access::scalar;
    if (operands[k].dtype != dtype_) access = Access::strided;
    stored_.push_back({operands[k].dtype, access, item_size(operands[k].dtype),
                       copy_kernel(kernels_, item_size(operands[k].dtype))});
    if (access == Access::strided) ++copies;
  }
  is_flat_ = result.rank() <= 1 && copies == 0;
  numel_ = result.numel();
  row_size_ = columns.size;
  item_size_ = item_size(dtype_);
  // With many registers, a block that only fits L1 would not repay the start of each instruction.
  constexpr int64_t least_bytes = 1 << 10;
  const int64_t blocks = std::max<int64_t>(registers_ + copies, 1);
  const int64_t nbytes = std::max(kBlockBytes / blocks, std::min(least_bytes, kRegisterBytes / blocks));
  block_ = is_copy() || (code_.size() == 1 && copies == 0 && operands[0].builder().depth() == 0)
               ? INT64_MAX
               : nbytes / 64 * 64 / item_size_;
  evaluate_ = number_kernels(kernels_, dtype_).evaluate;
  estimate.cost.flops = result.numel() * std::ssize(code_);
  constexpr int64_t work_per_instruction = 4;
  if (dtype_ == DType::float32)
    share_out(result.numel() * work_per_instruction * (std::ssize(code_) + 1), result.numel());
}

void Map::run(const Frame& frame) const {
  const int64_t numel = frame[numel_];
  constexpr int64_t piece = kWorkPerPoll / 16;
  if (frame.workers.size == 1 && numel <= piece) return run_on(frame, {0, numel});
  const int64_t row = frame[row_size_];
  const Interval mine = frame.workers.share(numel, row < numel / 16 ? row : 16);
  for (int64_t first = mine.begin; first < mine.end; first += piece) {
    if (first > mine.begin && poll_cancellation()) return;
    run_on(frame, {first, std::min(first + piece, mine.end)});
  }
}

inline void Map::evaluate(const Frame& frame, void* const* slots, int64_t count) const {
  const size_t together = frame.lookahead == nullptr ? code_.size() : 2;
  for (size_t i = 0; i < code_.size(); i += together) {
    const std::span<const Instruction> part(&code_[i], std::min(together, code_.size() - i));
    if (frame.lookahead != nullptr) frame.lookahead->advance(count * std::ssize(part));
    if (!evaluate_(part, slots, count)) frame.fault.step = this;
  }
}

void Map::run_flat(const Frame& frame, Interval elements) const {
  const int64_t skipped = elements.begin * item_size_;
  if (is_copy()) {
    std::memmove(at<std::byte>(frame, 0) + skipped, at<std::byte>(frame, 1) + skipped,
                 elements.size() * item_size_);
    return;
  }
  alignas(64) std::byte registers[kRegisterBytes];
  void* slots[kMaxOperands + kMaxInstructions];
  const size_t operand_count = addresses.size();
  for (int64_t i = 0; i < registers_; ++i) slots[operand_count + i] = registers + i * block_ * item_size_;
  for (int64_t done = elements.begin; done < elements.end;) {
    for (size_t k = 0; k < operand_count; ++k)
      slots[k] = at<std::byte>(frame, k) + (stored_[k].access == Access::flat ? done * item_size_ : 0);
    const int64_t count = std::min(block_, elements.end - done);
    evaluate(frame, slots, count);
    done += count;
  }
}

void Map::load(size_t operand, Grid<const void> from, int64_t height, int64_t width, std::byte* to) const {
  const Storing& stored = stored_[operand];
  if (stored.dtype == dtype_) return stored.copy(from, {to, width, 1}, height, width);
  alignas(64) std::byte gathered[2 * kBlockBytes];
  const bool is_whole = is_contiguous(from, height, width);
  if (!is_whole) stored.copy(from, {gathered, width, 1}, height, width);
  cast_values(stored.dtype, is_whole ? static_cast<const std::byte*>(from.data) : gathered, height * width,
              dtype_, to);
}

void Map::store(size_t operand, const std::byte* from, int64_t height, int64_t width, Grid<void> to) const {
  const Storing& stored = stored_[operand];
  if (stored.dtype == dtype_) return stored.copy({from, width, 1}, to, height, width);
  alignas(64) std::byte converted[2 * kBlockBytes];
  const bool is_whole = is_contiguous(to, height, width);
  cast_values(dtype_, from, height * width, stored.dtype,
              is_whole ? static_cast<std::byte*>(to.data) : converted);
  if (!is_whole) stored.copy({converted, width, 1}, to, height, width);
}

void Map::run_strided(const Frame& frame, Interval elements) const {
  const size_t count = addresses.size();
  int64_t bound[kMaxRank * (1 + kMaxOperands)];
  for (size_t i = 0; i < open_nest_.size(); ++i) bound[i] = frame[open_nest_[i]];
  // Each points at a loop's size, which its strides follow.
  const int64_t* const columns =
      (nest_.empty() ? bound + open_nest_.size() : nest_.data() + nest_.size()) - (1 + count);
  const int64_t* const rows = columns - (1 + count);
  alignas(64) std::byte registers[kRegisterBytes];
  void* slots[kMaxOperands + kMaxInstructions];
  std::byte* spare = registers;
  for (int64_t i = 0; i < registers_; ++i, spare += block_ * item_size_) slots[count + i] = spare;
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
      const int64_t* const loop = columns - depth * (1 + count);
      const int64_t position = rest % loop[0];
      rest /= loop[0];
      if (depth < 2) index[depth] = position;
      for (size_t k = 0; k < count; ++k) data[k] += position * loop[1 + k] * stored_[k].item_size;
    }
    const int64_t room = std::min(block_, elements.end - done);
    const int64_t width = std::min(columns[0] - index[0], room);
    const int64_t height = width < columns[0] || rows[0] == 1 || (is_row_by_row_ && !is_copy())
                               ? 1
                               : std::min(rows[0] - index[1], room / width);
    done += height * width;

    const auto grid = [&]<class Byte>(Byte* first, size_t k) {
      return Grid<Byte>{first, rows[1 + k], columns[1 + k]};
    };
    if (is_copy()) {
      stored_[0].copy(grid(static_cast<const void*>(data[1]), 1), grid(static_cast<void*>(data[0]), 0),
                      height, width);
      continue;
    }
    std::byte* next = spare;
    for (size_t k = 0; k < count; ++k) {
      slots[k] = data[k];
      if (stored_[k].access != Access::strided) continue;
      std::byte* const own = std::exchange(next, next + block_ * item_size_);
      if (height == 1 && columns[1 + k] == 1 && stored_[k].dtype == dtype_) continue;
      slots[k] = own;
      if (k < writes || (filled[k].from == data[k] && filled[k].width == width && filled[k].height >= height))
        continue;
      load(k, grid(static_cast<const void*>(data[k]), k), height, width, own);
      filled[k] = {data[k], height, width};
    }
    evaluate(frame, slots, height * width);
    for (size_t k = 0; k < writes; ++k) {
      if (slots[k] != data[k])
        store(k, static_cast<const std::byte*>(slots[k]), height, width,
              grid(static_cast<void*>(data[k]), k));
    }
  }
}

}  // namespace rondel::plan
