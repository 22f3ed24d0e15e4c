// Readying a CausalStream for blocks of every size up to a stated maximum.
//
// What a step does depends on its block's size, and on its position until the stream has settled into its
// period. Where there are few such pairs, each is bound. Otherwise they are sorted by which of their sizes
// are 0, 1, 2 or more, as that is what tells plans apart, and the largest of each kind is bound.
#include <unordered_map>

#include "rondel/internal/arguments.h"
#include "runtime/causal_stream.h"
#include "threading/cancellation.h"

namespace rondel {
namespace {

constexpr int64_t kFewSteps = 1 << 14;
constexpr int64_t kMostSteps = 1 << 26;

}  // namespace

void CausalStream::reserve(const ByName<Shape>& largest) {
  for (const auto& [name, shape] : largest) port_index(inputs, name, "input");
  std::vector<Shape> shapes;
  for (const Port& port : inputs)
    shapes.push_back(largest.contains(port.name) ? largest.at(port.name) : shape_to_reserve(port));
  std::vector<TensorView> frame;
  for (const Port& port : inputs) frame.push_back({nullptr, port.dtype, shapes[frame.size()]});
  gather_inputs(frame, false);
  const int64_t most = fit_inputs();
  const auto [period, settled] = conversion().repetition;
  const int64_t positions = settled + period;
  if (most > causal::kMostFrames)
    fail("reserve: the block has ", most, " frames, past the limit of ", causal::kMostFrames);
  if (positions * std::min(most, positions + 3 * period) > kMostSteps)
    fail("reserve: the block and the model's delay allow more kinds of step than the limit of ", kMostSteps);

  longest_piece_ = std::max(longest_piece_, most);
  runner->keep_plans();
  std::vector<SharedPlan> refusals;  // a size that the model refuses is left for the step to report
  const auto bind = [&](int64_t position, int64_t frames) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (input_axes_[i] >= 0) shapes[i][input_axes_[i]] = frames;
    }
    schedule_sizes(position, frames);
    prepare_for(arguments, &refusals);
  };
  const auto kind_of = [&](int64_t position, int64_t frames) {
    schedule(position, frames);
    uint64_t hash = 0;
    const auto add = [&](int64_t size) {
      hash = (hash + std::clamp<int64_t>(size, -1, 3) + 2) * 0x9E3779B97F4A7C15U;
    };
    for (const Interval made : frames_) add(made.size());
    for (size_t k = 0; k < buffers_.size(); ++k) {
      const auto [first, count, all] = buffers_[k].window;
      const int64_t held = all - frames_[conversion().rings[k].source].size();
      for (const int64_t size : {held, first, count, all - count}) add(size);
    }
    for (const Shape& operand : operands_) std::ranges::for_each(operand, add);
    return hash;
  };

  std::unordered_map<uint64_t, std::pair<int64_t, int64_t>> kinds;
  const bool are_few = (positions + 1) * most <= kFewSteps;
  for (int64_t position = first_position_; position < positions; ++position) {
    bind(position, most);
    for (int64_t frames = are_few ? most - 1
                                  : std::min(most, std::max<int64_t>(settled - position, 0) + 3 * period);
         frames >= 0; --frames) {
      if (are_few) {
        bind(position, frames);
      } else if (auto& example = kinds[kind_of(position, frames)]; frames >= example.second) {
        example = {position, frames};
      }
    }
    poll_cancellation();
    throw_if_cancelled();
  }
  for (const auto& [kind, example] : kinds) bind(example.first, example.second);
}

}  // namespace rondel
