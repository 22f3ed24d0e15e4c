// Convolutions of few channels along one axis, such as an amp's WaveNet has by the dozen. Their values keep
// time innermost, and each takes over the elementwise steps that follow it.
#include <unordered_map>

#include "plan/compile.h"
#include "plan/convolution.h"
#include "plan/map.h"
#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

constexpr size_t kMostFunctions = 8;

// For a value [batch, channels, time]: true if it is broadcast along time, false if it is contiguous along
// time, and empty if the kernel cannot read it.
std::optional<bool> is_uniform(const Value& x) {
  if (x.dtype != DType::float32 || x.rank() != 3) return {};
  if (x.shape[2] == 1 || are_kept_equal(x.strides[2], 0)) return true;
  return are_kept_equal(x.strides[2], 1) ? std::optional(false) : std::nullopt;
}

// Writes y, and perhaps a copy of it. Reads x, the weights, any bias, and then the operands of its functions.
class NarrowConvStep : public Step {
 public:
  NarrowConvStep(const Value& y, const Values& read, int64_t dilation)
      : Step({y}, read),
        has_bias_(read.size() > 2),
        images_(y.shape[0]),
        length_(y.shape[2]),
        kernel_(read[1].shape[0].fixed()),
        inputs_(read[1].shape[1].fixed()),
        outputs_(read[1].shape[2].fixed()),
        dilation_(dilation) {
    estimate.cost.flops = y.numel() * inputs_ * kernel_ * 2;
    share_out(y.numel() * (inputs_ * kernel_ + 8), y.shape[2] / kGrain);
  }

  // Takes over a map of y, unless the kernel lacks its function. `product` is the map that makes its other
  // operand, if nothing else reads that. Returns how many of the two it has taken.
  int take(const Map& map, const Map* product) {
    const Instruction& instruction = *map.only_instruction();
    const Function function = instruction.function;
    const bool is_first = map.operands[instruction.operands[0]] == operands[0];
    int taken = 1;
    Values others;
    if (function == Function::add || function == Function::multiply ||
        (function == Function::leaky && is_first)) {
      others = {map.operands[instruction.operands[is_first ? 1 : 0]]};
      const std::optional<bool> uniform = is_uniform(others[0]);
      if (others[0].buffer == operands[0].buffer || !uniform || (function == Function::leaky && !*uniform))
        return 0;
      if (function == Function::add && product != nullptr && product->operands[0] == others[0] &&
          product->operands.size() == 3 && product->only_instruction()->function == Function::multiply &&
          is_uniform(product->operands[1]) == false && is_uniform(product->operands[2]) == true) {
        others = {product->operands[1], product->operands[2]};
        taken = 2;
      }
    } else if (function != Function::relu && function != Function::sigmoid && function != Function::tanh) {
      return 0;
    }
    if (functions_.size() == kMostFunctions || is_uniform(map.operands[0]) != false) return 0;
    functions_.push_back({function, others.size(), !others.empty() && *is_uniform(others[0])});
    operands.insert(operands.end(), others.begin(), others.end());
    operands[0] = map.operands[0];
    return taken;
  }

  void take_copy(const Value& destination) {
    operands.insert(operands.begin() + 1, destination);
    writes = 2;
  }

  void prepare() override {
    strides_.clear();
    for (const Value& x : operands)
      strides_.push_back(x.rank() == 3 ? Strides{x.strides[0], x.strides[1]} : Strides());
  }

  void run(const Frame& frame) const override {
    const Interval mine = frame.workers.share(frame[length_], kGrain);
    PollTimer poll;
    for (int64_t image = 0; image < frame[images_]; ++image) {
      const auto rows = [&](size_t k) {
        return Matrix<float>{at(frame, k) + image * frame[strides_[k].image], frame[strides_[k].channel]};
      };
      TileFunction functions[kMostFunctions];
      size_t next = writes + (has_bias_ ? 3 : 2);
      for (size_t k = 0; k < functions_.size(); ++k) {
        const auto operand = [&](size_t index) {
          const Matrix<float> found = index < functions_[k].operands ? rows(next++) : Matrix<float>();
          return TimeRows{found.data, found.stride, functions_[k].is_uniform};
        };
        functions[k] = {functions_[k].function, operand(0), operand(1)};
      }
      NarrowConvArgs args{rows(writes),
                          inputs_,
                          outputs_,
                          kernel_,
                          dilation_,
                          at(frame, writes + 1),
                          has_bias_ ? at(frame, writes + 2) : nullptr,
                          {functions, functions_.size()},
                          rows(0),
                          writes > 1 ? rows(1) : Matrix<float>(),
                          mine};
      for (int64_t first = mine.begin; first < mine.end; first += kPiece) {
        args.times = {first, std::min(first + kPiece, mine.end)};
        kernels_.convolve_narrow(args);
        if (poll.is_due(args.times.size() * inputs_ * outputs_ * kernel_) && poll_cancellation()) return;
      }
    }
  }

 private:
  static constexpr int64_t kGrain = 192;  // times that are whole tiles on every instruction set
  static constexpr int64_t kPiece = 8 * kGrain;

  struct Strides {
    BoundSize image;
    BoundSize channel;
  };
  struct Fused {
    Function function;
    size_t operands;
    bool is_uniform;  // its first
  };

  bool has_bias_;
  BoundSize images_;
  BoundSize length_;
  int64_t kernel_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t dilation_;
  std::vector<Fused> functions_;
  std::vector<Strides> strides_;  // for each operand
};

}  // namespace

Value convolved_narrow(const Value& x, const Value& weights, const Value& bias, Size length,
                       int64_t dilation) {
  Builder& builder = x.builder();
  Value y = builder.allocate(DType::float32, {x.shape[0], weights.shape[0], length});
  Values read{x, dense(permuted(weights, {2, 1, 0}))};
  if (bias) read.push_back(dense(bias));
  builder.emit<NarrowConvStep>(y, read, dilation);
  return y;
}

void fuse_narrow_convolutions(Steps& steps) {
  const auto as_convolution = [&](size_t index) { return dynamic_cast<NarrowConvStep*>(steps[index].get()); };
  if (std::ranges::none_of(first_axes(std::ssize(steps)), as_convolution)) return;
  std::unordered_map<const Buffer*, std::vector<const Step*>> readers;
  std::unordered_map<const Step*, size_t> places;
  for (size_t i = 0; i < steps.size(); ++i) {
    places[steps[i].get()] = i;
    for (const Value& x : steps[i]->read()) readers[x.buffer].push_back(steps[i].get());
  }
  // A step as a map of one function, if it has not been taken and lies in the convolution's profiling range.
  const auto as_map = [&](const Step* step, const Step& beside) -> const Map* {
    const auto* const map = places.contains(step) ? dynamic_cast<const Map*>(step) : nullptr;
    return map != nullptr && map->writes == 1 && !are_apart(*map, beside) ? map : nullptr;
  };
  const auto is_private = [&](const Buffer* buffer) {
    return readers[buffer].size() == 1 && buffer->writers.size() == 1 && buffer->port < 0 && buffer->varies;
  };
  const auto drop = [&](const Step* step) { steps[places.extract(step).mapped()].reset(); };

  for (size_t i = 0; i < steps.size(); ++i) {
    NarrowConvStep* const convolution = as_convolution(i);
    if (convolution == nullptr) continue;
    const Value y = convolution->operands[0];
    const Map* const map = is_private(y.buffer) ? as_map(readers[y.buffer][0], *convolution) : nullptr;
    if (map != nullptr && map->only_instruction() != nullptr && std::ranges::count(map->read(), y) == 1) {
      const Buffer* const other = map->operands[map->operands[1] == y ? map->operands.size() - 1 : 1].buffer;
      const Map* product =
          other != y.buffer && is_private(other) ? as_map(other->writers[0], *convolution) : nullptr;
      if (product != nullptr && product->only_instruction() == nullptr) product = nullptr;
      if (const int taken = convolution->take(*map, product); taken > 0) {
        // The convolution moves to where the map was, and is met again there.
        const size_t place = places.at(map);
        if (taken == 2) drop(product);
        drop(map);
        steps[places[convolution] = place] = std::move(steps[i]);
        continue;
      }
    }
    for (const Step* const reader : readers[y.buffer]) {
      const Map* const copy = as_map(reader, *convolution);
      // Only a ring is safe to write early. The memory planner drops other copies.
      if (copy == nullptr || !copy->is_copy() || !copy->operands[0].buffer->is_input()) continue;
      if (copy->operands[1] != y || is_uniform(copy->operands[0]) != false) continue;
      convolution->take_copy(copy->operands[0]);
      drop(copy);
      break;
    }
  }
  std::erase(steps, nullptr);
}

}  // namespace rondel::plan
