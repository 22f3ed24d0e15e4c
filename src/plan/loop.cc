// Plans a loop, which repeat.cc then runs. The body is traced into steps, and those that need not run in each
// trip are moved out:
//
// - Steps that read nothing that changes run once, before the loop. So does the packing of weights.
// - Matmuls of the sequences alone run before the loop, and matmuls that no later trip needs run after it,
//   each as one large GEMM for all the trips. So do matmuls whose results are summed: weight gradients.
// - In a body of a few values, where starting a step takes longer than its work, that goes for every step.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plan/map.h"
#include "plan/matmul_step.h"
#include "plan/operations.h"
#include "plan/repeat.h"

namespace rondel::plan {
namespace {

constexpr int64_t kFewValues = 128;
constexpr int64_t kMostUnreduced = 16
                                   << 10;  // values in a total whose reduction is left until after the loop

// What a buffer's values differ by.
enum class Varies : uint8_t { never, by_sequences, by_state };

MatMulStep* as_matmul(Step* step) {
  return step != nullptr && step->is_pure() ? dynamic_cast<MatMulStep*>(step) : nullptr;
}

Value whole_buffer(const Value& x) { return {x.buffer, x.dtype, {x.buffer->size}, {1}}; }

// The view x of one trip's buffer, for all the rows of `stack` [trips, size of the buffer].
Value view_in(const Value& stack, const Value& x) {
  Value view{stack.buffer, x.dtype, x.shape, x.strides, stack.offset + x.offset};
  view.shape.insert(view.shape.begin(), stack.shape[0]);
  view.strides.insert(view.strides.begin(), stack.strides[0]);
  return view;
}

class LoopPlanner {
 public:
  LoopPlanner(const Repetition& repetition, const std::function<Values(const Values&)>& make_body)
      : builder_(repetition.trips.builder()),
        repetition_(repetition),
        carried_(repetition.carried.size()),
        inputs_{repetition.trips, {}, 0, {}, repetition.conditional, repetition.stacks_backwards} {
    for (const Value& x : repetition.carried) inputs_.carried.push_back(dense(x));
    Values sequences;
    for (const Value& x : repetition.sequences)
      sequences.push_back(selected(x, 0, 0).is_dense() ? x : dense(x));
    body_.threads = builder_.threads();
    builder_.within(body_, [&] {
      Values arguments{builder_.parameter({DType::int64, {}})};
      for (const Value& x : inputs_.carried) arguments.push_back(builder_.parameter(x.spec()));
      body_.parameters = arguments;
      for (const Value& x : sequences) {
        const Value slice = arguments.emplace_back(builder_.parameter(selected(x, 0, 0).spec()));
        stacks_[slice.buffer] = {x.buffer, x.dtype, {x.shape[0], slice.numel()}, {x.strides[0], 1}, x.offset};
        varies_[slice.buffer] = Varies::by_sequences;
      }
      results_ = make_body(arguments);
    });
    for (size_t k = 0; k < carried_; ++k) {
      if (results_[k].spec() != inputs_.carried[k].spec()) throw NeedsRun();
    }
    if (results_.size() > carried_ || !repetition.conditional)
      trips_ = settled(max(0, contents_of(repetition.trips)[0]));
    body_.steps = live_steps(body_.steps, results_);
  }

  Values plan() {
    hoist_invariants();
    if (!repetition_.conditional && trips_ > 1) {
      is_small_ = std::ranges::all_of(body_.steps, [](const Step* step) {
        return std::ranges::all_of(step->written(),
                                   [](const Value& x) { return x.buffer->size <= kFewValues; });
      });
      for (const Value& x : summed()) {
        MatMulStep* const matmul = as_matmul(sole_writer(x));
        if (matmul != nullptr && !matmul->is_packed() && matmul->operands[0].covers_buffer())
          summed_matmuls_[x.buffer] = {matmul->operands[0], uncopied(matmul->operands[1]),
                                       uncopied(matmul->operands[2])};
      }
      batch_before();
      choose_steps_after();
    }
    const Values made = emit_loop();
    for (const Step* const step : after_) emit_batched(*step);

    Values results(made.begin(), made.begin() + carried_);
    for (size_t k = carried_; k + repetition_.summed < results_.size(); ++k)
      results.push_back(batched(results_[k]));
    const Value* total = made.data() + carried_;
    for (const Value& x : summed())
      results.push_back(is_summed_inside(x) ? finished_total(x, *total++) : summed_outside(x));
    return results;
  }

 private:
  std::span<const Value> summed() const { return std::span(results_).last(repetition_.summed); }

  Varies varies(const Value& x) const {
    if (!x.buffer->varies || x.buffer->scope <= depth_) return Varies::never;
    return varies_.contains(x.buffer) ? varies_.at(x.buffer) : Varies::by_state;
  }

  // The step of the body that writes x, if there is just one.
  Step* sole_writer(const Value& x) const {
    return varies(x) != Varies::never && x.buffer->writers.size() == 1 ? x.buffer->writers[0] : nullptr;
  }

  // The value that x is a copy of, or else x.
  Value uncopied(const Value& x) const {
    const auto* const map = dynamic_cast<const Map*>(sole_writer(x));
    return map != nullptr && map->is_copy() && map->operands[0] == x ? map->operands[1] : x;
  }

  bool has_fixed_weights(Step* step) const {
    return as_matmul(step) != nullptr && varies(step->operands[MatMulStep::kRight]) == Varies::never;
  }

  // Takes the steps that write any of these buffers out of the body.
  std::vector<Step*> take_writers(const std::unordered_set<const Buffer*>& buffers) {
    std::vector<Step*> taken;
    std::erase_if(body_.steps, [&](Step* step) {
      return step->writes > 0 && buffers.contains(step->operands[0].buffer) &&
             taken.emplace_back(step) != nullptr;
    });
    return taken;
  }

  void hoist_invariants() {
    for (const Step* const step : body_.steps) {
      Varies most = step->is_pure() ? Varies::never : Varies::by_state;
      for (const Value& x : step->read()) most = std::max(most, varies(x));
      for (const Value& x : step->written()) varies_[x.buffer] = std::max(varies_[x.buffer], most);
    }
    std::unordered_set<const Buffer*> invariant;
    for (const auto& [buffer, kind] : varies_) {
      if (kind == Varies::never) invariant.insert(buffer);
    }
    for (Step* const step : take_writers(invariant)) builder_.adopt(*step);
    for (Step* const step : body_.steps) {
      if (has_fixed_weights(step)) as_matmul(step)->pack_right();
    }
  }

  // x in all the trips. Its buffer must be invariant, or have a stack.
  Value batched(const Value& x) const {
    if (stacks_.contains(x.buffer)) return view_in(stacks_.at(x.buffer), x);
    for (const auto& [part, stack] : stacked_parts_) {
      if (part == x) return stack;
    }
    Sizes shape = x.shape;
    shape.insert(shape.begin(), trips_);
    return expanded(x, shape);
  }

  void emit_batched(const Step& step) {
    const Value& result = step.operands[0];
    if (!stacks_.contains(result.buffer)) {
      const Value stack = builder_.allocate_varying({result.dtype, {trips_, result.buffer->size}});
      stack.buffer->overwritten = result.buffer->overwritten;
      stacks_[result.buffer] = repetition_.stacks_backwards ? reversed(stack, 0) : stack;
    }
    Values operands;
    for (const Value& x : step.operands) operands.push_back(in_memory_order(batched(x)));
    const Origin* const outer = builder_.enter(step.origin);
    step.emit_batched(operands);
    builder_.enter(outer);
  }

  Value in_memory_order(const Value& stack) const {
    return repetition_.stacks_backwards ? reversed(stack, 0) : stack;
  }

  void batch_before() {
    std::unordered_set<const Buffer*> wanted;
    const auto want = [&](const Value& x) {
      if (varies(x) == Varies::by_sequences) wanted.insert(x.buffer);
    };
    for (auto step = body_.steps.rbegin(); step != body_.steps.rend(); ++step) {
      if (!(*step)->is_pure()) continue;
      const Value& result = (*step)->operands[0];
      if (!summed_matmuls_.contains(result.buffer) && (is_small_ || has_fixed_weights(*step))) want(result);
      if (wanted.contains(result.buffer)) {
        std::ranges::for_each((*step)->read(), want);
      } else if (summed_matmuls_.contains(result.buffer)) {
        std::ranges::for_each(std::span(summed_matmuls_.at(result.buffer)).subspan(1), want);
      }
    }
    std::erase_if(summed_matmuls_, [&](const auto& entry) { return wanted.contains(entry.first); });
    for (const Step* const step : take_writers(wanted)) emit_batched(*step);
  }

  bool is_summed_inside(const Value& x) const {
    return !is_small_ && varies(x) != Varies::never && !summed_matmuls_.contains(x.buffer);
  }

  void choose_steps_after() {
    Values needed(results_.begin(), results_.begin() + carried_);
    std::ranges::copy_if(summed(), std::back_inserter(needed),
                         [&](const Value& x) { return is_summed_inside(x); });
    for (const Step* const step : body_.steps) {
      if (!step->is_pure()) needed.insert(needed.end(), step->operands.begin(), step->operands.end());
    }
    const std::vector<Step*> staying = live_steps(body_.steps, needed);
    const std::unordered_set<const Step*> stays(staying.begin(), staying.end());
    std::unordered_set<const Buffer*> late;
    for (Step* const step : body_.steps) {
      const auto is_late = [&](const Value& x) { return late.contains(x.buffer); };
      if (!stays.contains(step) &&
          (is_small_ || has_fixed_weights(step) || summed_matmuls_.contains(step->operands[0].buffer) ||
           std::ranges::any_of(step->read(), is_late)))
        late.insert(step->operands[0].buffer);
    }
    after_ = take_writers(late);
    late_ = std::move(late);
    // Of those, only the ones that a result needs run. A summed matmul needs only its operands.
    Values wanted;
    for (size_t k = carried_; k < results_.size(); ++k) {
      const bool is_matmul =
          k + repetition_.summed >= results_.size() && summed_matmuls_.contains(results_[k].buffer);
      const Values each = is_matmul ? summed_matmuls_.at(results_[k].buffer) : Values{{}, results_[k]};
      wanted.insert(wanted.end(), each.begin() + 1, each.end());
    }
    after_ = live_steps(after_, wanted);
  }

  // What each trip adds to the total of x. If x is itself a small sum, that is its terms, which saves a step.
  Value term_of_total(const Value& x) {
    const Step* const step = sole_writer(x);
    if (step == nullptr || stacks_.contains(x.buffer) || step->summed_shape().empty() ||
        step->operands[1].numel() > kMostUnreduced)
      return x;
    deferred_sums_[x.buffer] = step->summed_shape();
    return step->operands[1];
  }

  // x as the body should return it. A whole buffer takes the shape that it was written in, so that its copy
  // can join the maps of that shape.
  Value as_result(const Value& x) const {
    if (x != whole_buffer(x)) return x;
    const auto parameter = std::ranges::find(body_.parameters, x.buffer, &Value::buffer);
    if (parameter != body_.parameters.end()) return *parameter;
    const Step* const writer = sole_writer(x);
    if (writer == nullptr || writer->writes > 1 || !writer->operands[0].covers_buffer()) return x;
    return permuted(writer->operands[0], memory_order(writer->operands[0]));
  }

  // The values that the body must stack for the steps and the results outside the loop.
  Values values_to_stack() const {
    Values values;
    const auto need = [&](const Value& x, bool whole) {
      if (varies(x) == Varies::never || stacks_.contains(x.buffer) || late_.contains(x.buffer)) return;
      const Value part = whole || x.covers_buffer() ? whole_buffer(x) : x;
      if (std::ranges::count(values, part) == 0) values.push_back(part);
    };
    for (const Step* const step : after_)
      std::ranges::for_each(step->read(), [&](const Value& x) { need(x, true); });
    for (const Value& x : summed()) {
      if (!summed_matmuls_.contains(x.buffer)) continue;
      for (const size_t k : {MatMulStep::kLeft, MatMulStep::kRight})
        need(summed_matmuls_.at(x.buffer)[k], true);
    }
    for (size_t k = carried_; k < results_.size(); ++k) {
      if (k + repetition_.summed < results_.size() ||
          (is_small_ && !summed_matmuls_.contains(results_[k].buffer)))
        need(results_[k], false);
    }
    return values;
  }

  Values emit_loop() {
    body_.results.assign(results_.begin(), results_.begin() + carried_);
    builder_.within(body_, [&] {
      for (const Value& x : summed()) {
        if (!is_summed_inside(x)) continue;
        const Value term = term_of_total(x);
        body_.results.push_back(body_.parameters.emplace_back(builder_.parameter(term.spec())) + term);
        ++inputs_.totals;
      }
    });
    const size_t kept = body_.results.size();
    const Values stacked = values_to_stack();
    for (const Value& x : stacked) body_.results.push_back(as_result(x));
    body_.steps = live_steps(body_.steps, body_.results);
    Values read = body_.results;
    for (const Step* const step : body_.steps)
      read.insert(read.end(), step->read().begin(), step->read().end());
    std::unordered_set<const Buffer*> given;
    for (const Value& x : read) {
      if (!stacks_.contains(x.buffer) || !given.insert(x.buffer).second) continue;
      body_.parameters.push_back(x);
      inputs_.sequences.push_back(stacks_.at(x.buffer));
    }

    Values made = emit_repeat(inputs_, body_);
    for (size_t k = 0; k < stacked.size(); ++k) {
      const Value& stack = made[kept + k];
      if (stacked[k] == whole_buffer(stacked[k])) {
        stacks_[stacked[k].buffer] = {stack.buffer,
                                      stack.dtype,
                                      {trips_, stacked[k].buffer->size},
                                      {stack.strides[0], 1},
                                      stack.offset};
      } else {
        stacked_parts_.emplace_back(stacked[k], stack);
      }
    }
    return made;
  }

  Value finished_total(const Value& x, const Value& total) const {
    if (!deferred_sums_.contains(x.buffer)) return unsqueezed(total, 0);
    return view_in(reshaped(reduced(Function::add, reshaped(total, deferred_sums_.at(x.buffer)), {1}),
                            {1, x.buffer->size}),
                   x);
  }

  Value summed_outside(const Value& x) const {
    if (!summed_matmuls_.contains(x.buffer))
      return varies(x) == Varies::never ? unsqueezed(x * size_scalar(builder_, trips_, x.dtype), 0)
                                        : reduced(Function::add, in_memory_order(batched(x)), {0});
    const Values& operands = summed_matmuls_.at(x.buffer);
    const Value sum = builder_.allocate(x.dtype, {1, x.buffer->size});
    copy_into(view_in(sum, operands[MatMulStep::kOut]),
              MatMulStep::summed(in_memory_order(batched(operands[MatMulStep::kLeft])),
                                 in_memory_order(batched(operands[MatMulStep::kRight]))));
    return view_in(sum, x);
  }

  Builder& builder_;
  int depth_ = builder_.depth();  // of the routine around the loop
  const Repetition& repetition_;
  size_t carried_;
  RepeatInputs inputs_;
  Size trips_;
  Body body_;
  Values results_;  // of the body as it was traced
  bool is_small_ = false;
  std::unordered_map<const Buffer*, Varies> varies_;
  // For a buffer of the body, its values in all the trips, as [trips, size].
  std::unordered_map<const Buffer*, Value> stacks_;
  std::vector<std::pair<Value, Value>>
      stacked_parts_;  // the same for views that are stacked without their buffers
  std::unordered_map<const Buffer*, Values> summed_matmuls_;  // the operands of each, by its result
  std::unordered_map<const Buffer*, Sizes> deferred_sums_;    // Step::summed_shape, by the result
  std::vector<Step*> after_;  // the steps that run after the loop, and the buffers that they write
  std::unordered_set<const Buffer*> late_;
};

// A single trip needs no loop.
Values run_once(const Repetition& repetition, const std::function<Values(const Values&)>& body) {
  Values arguments{size_scalar(repetition.trips.builder(), 0)};
  for (const Value& x : repetition.carried) arguments.push_back(dense(x));
  for (const Value& x : repetition.sequences) arguments.push_back(dense(selected(x, 0, 0)));
  Values results = body(arguments);
  for (size_t k = 0; k < results.size(); ++k) {
    if (k >= repetition.carried.size()) {
      results[k] = unsqueezed(results[k], 0);
    } else if (results[k].spec() != repetition.carried[k].spec()) {
      throw NeedsRun();
    }
  }
  return results;
}

}  // namespace

Values repeated(const Repetition& repetition, const std::function<Values(const Values&)>& body) {
  if (!repetition.conditional && contents_of(repetition.trips)[0] == 1) return run_once(repetition, body);
  return LoopPlanner(repetition, body).plan();
}

}  // namespace rondel::plan
