// Cuts a map's elements into blocks, and hands each to its kernel.
#include <algorithm>
#include <cstring>

#include "backend/number_loops.h"
#include "cast/cast_values.h"
#include "plan/builder.h"
#include "plan/map.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

using x86::Layout;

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

}  // namespace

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

// How an operand lies within a block, if a compiled loop can walk it there.
std::optional<Layout> Map::layout_of(size_t operand, const Loop& rows, const Loop& columns) {
  const auto steps_by = [&](const Loop& loop, Size stride) {
    return loop.size == 1 || are_kept_equal(loop.strides[operand], stride);
  };
  if (columns.size == 1) return Layout::dense;
  if (steps_by(columns, 0)) return steps_by(rows, 0) ? Layout::number : Layout::column;
  if (!steps_by(columns, 1)) return {};
  if (steps_by(rows, columns.size)) return Layout::dense;
  return steps_by(rows, 0) ? Layout::row : Layout::rows;
}

void Map::prepare_with(MachineCode* machine_code) {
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

  const bool compiles = kCompilesLoops && machine_code != nullptr && kernels_.has_avx2 && !is_copy() &&
                        dtype_ == DType::float32 && (instructions_.size() > 1 || result.rank() > 1);
  if (!is_copy()) {
    if (writes == 1) stored_instructions_.assign(1, instructions_.size() - 1);
    kernel_ = MapKernel(instructions_, stored_instructions_, operands.size(),
                        number_kernels(kernels_, dtype_).evaluate, compiles);
  }
  const int64_t copies = choose_accesses(rows, columns, compiles ? machine_code : nullptr);
  is_flat_ = result.rank() <= 1 && copies == 0;
  numel_ = result.numel();
  row_size_ = columns.size;
  item_size_ = item_size(dtype_);
  // With many registers, a block that only fits L1 would not repay the start of each instruction.
  constexpr int64_t least_bytes = 1 << 10;
  const int64_t blocks = std::max<int64_t>(kernel_.registers() + copies, 1);
  const int64_t nbytes = std::max(kBlockBytes / blocks, std::min(least_bytes, kRegisterBytes / blocks));
  block_ = is_copy() || (kernel_.is_one_pass() && copies == 0 && result.builder().depth() == 0)
               ? INT64_MAX
               : nbytes / 64 * 64 / item_size_;
  estimate.cost.flops = result.numel() * std::ssize(instructions_);
  constexpr int64_t work_per_instruction = 4;
  if (dtype_ == DType::float32)
    share_out(result.numel() * work_per_instruction * (std::ssize(instructions_) + 1), result.numel());
}

int64_t Map::choose_accesses(const Loop& rows, const Loop& columns, MachineCode* machine_code) {
  // A long row is a block by itself, so that the interpreter can read an operand with a row stride in place.
  constexpr int64_t long_row = 192;
  is_row_by_row_ = false;
  for (size_t k = 0; k < operands.size() && columns.size.example() >= long_row; ++k) {
    // One row that is the same for all need not be read again either.
    const int64_t stride = rows.strides[k].example();
    is_row_by_row_ |= stride != 0 && stride != columns.size.example() && kernel_.interprets(k);
  }
  std::vector<std::optional<Layout>> layouts;
  std::vector<bool> is_number;
  for (size_t k = 0; k < operands.size(); ++k) {
    const std::optional<Layout> layout = layouts.emplace_back(layout_of(k, rows, columns));
    is_number.push_back(layout == Layout::number || (layout == Layout::column && is_row_by_row_));
  }
  const std::vector<bool> needs_block = kernel_.take_as_numbers(is_number);

  // A compiled loop would take shorter rows an element at a time.
  constexpr int64_t least_columns = 8;
  int64_t copies = 0;
  std::vector<Layout> as_compiled;
  stored_.clear();
  for (size_t k = 0; k < operands.size(); ++k) {
    const DType dtype = operands[k].dtype;
    const bool is_walked = layouts[k] && (is_number[k] || columns.size.example() >= least_columns);
    Access access = is_walked && !needs_block[k] && !is_copy() ? Access::in_place : Access::copied;
    if (layouts[k] == Layout::dense) access = Access::flat;
    if (dtype != dtype_) access = Access::copied;
    stored_.push_back({dtype, access, item_size(dtype), copy_kernel(kernels_, item_size(dtype))});
    as_compiled.push_back(access == Access::in_place ? *layouts[k] : Layout::dense);
    if (access == Access::copied) ++copies;
  }
  if (machine_code != nullptr) kernel_.compile(std::move(as_compiled), *machine_code);
  return copies;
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

void Map::run_flat(const Frame& frame, Interval elements) const {
  const int64_t skipped = elements.begin * item_size_;
  if (is_copy()) {
    std::memmove(at<std::byte>(frame, 0) + skipped, at<std::byte>(frame, 1) + skipped,
                 elements.size() * item_size_);
    return;
  }
  alignas(64) std::byte registers[kRegisterBytes];
  void* slots[MapKernel::kMaxSlots];
  const size_t operand_count = addresses.size();
  for (int64_t i = 0; i < kernel_.registers(); ++i)
    slots[operand_count + i] = registers + i * block_ * item_size_;
  for (int64_t done = elements.begin; done < elements.end;) {
    for (size_t k = 0; k < operand_count; ++k)
      slots[k] = at<std::byte>(frame, k) + (stored_[k].access == Access::flat ? done * item_size_ : 0);
    const int64_t count = std::min(block_, elements.end - done);
    if (!kernel_.run({slots, nullptr, 1, count}, frame.lookahead)) frame.fault.step = this;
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
  void* slots[MapKernel::kMaxSlots];
  std::byte* spare = registers;
  for (int64_t i = 0; i < kernel_.registers(); ++i, spare += block_ * item_size_) slots[count + i] = spare;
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
      if (stored_[k].access != Access::copied) continue;
      std::byte* const own = std::exchange(next, next + block_ * item_size_);
      if (height == 1 && columns[1 + k] == 1 && stored_[k].dtype == dtype_) continue;
      slots[k] = own;
      if (k < writes || (filled[k].from == data[k] && filled[k].width == width && filled[k].height >= height))
        continue;
      load(k, grid(static_cast<const void*>(data[k]), k), height, width, own);
      filled[k] = {data[k], height, width};
    }
    if (!kernel_.run({slots, rows + 1, height, width}, frame.lookahead)) frame.fault.step = this;
    for (size_t k = 0; k < writes; ++k) {
      if (slots[k] != data[k])
        store(k, static_cast<const std::byte*>(slots[k]), height, width,
              grid(static_cast<void*>(data[k]), k));
    }
  }
}

}  // namespace rondel::plan
