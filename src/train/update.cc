#include "train/update.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "math/elementary.h"

namespace rondel::train {
namespace {

constexpr std::string_view kSteps = "optimizer.steps";

void check_setting(const char* name, double value, double below = HUGE_VAL) {
  if (!(value >= 0 && value < below))
    fail(name, " is ", value, ", expected 0 or more", below == 1 ? " and less than 1" : "");
}

std::vector<std::string> moments_of(const UpdateOptions& options) {
  if (std::holds_alternative<AdamW>(options.rule)) return {"optimizer.mean.", "optimizer.square."};
  return std::get<Sgd>(options.rule).momentum > 0 ? std::vector<std::string>{"optimizer.momentum."}
                                                  : std::vector<std::string>();
}

Term as_float(const Term& x) { return apply_op("Cast", {x}, {{"to", "float32"}}); }

// An update rule takes a parameter, its gradient and its moments. It sets the moments' next values, and
// returns the next parameter.
using Rule = std::function<Term(const Term&, Term, std::span<Carried>)>;

Rule rule_of(const Sgd& sgd, const Term& rate, const Term& /*step*/) {
  return [sgd, rate = as_float(rate)](const Term& parameter, Term gradient, std::span<Carried> moments) {
    if (sgd.weight_decay > 0) gradient = gradient + parameter * sgd.weight_decay;
    if (sgd.momentum > 0) gradient = moments[0].next = moments[0].now * sgd.momentum + gradient;
    return parameter - gradient * rate;
  };
}

Rule rule_of(const AdamW& adam, const Term& rate, const Term& step) {
  const auto correction = [&](double beta) {
    return 1 - apply_op("Pow", {rate.graph().number(beta, DType::float64), step});
  };
  return [adam, kept = as_float(1 - rate * adam.weight_decay), size = as_float(rate / correction(adam.beta1)),
          root = as_float(apply_op("Sqrt", {correction(adam.beta2)}))](
             const Term& parameter, const Term& gradient, std::span<Carried> moments) {
    moments[0].next = moments[0].now + (gradient - moments[0].now) * (1 - adam.beta1);
    moments[1].next = moments[1].now * adam.beta2 + gradient * gradient * (1 - adam.beta2);
    return parameter * kept -
           moments[0].next / (apply_op("Sqrt", {moments[1].next}) / root + adam.epsilon) * size;
  };
}

}  // namespace

NamedTensors initial_state(const NamedTensors& parameters, const UpdateOptions& options) {
  check_setting("clip_norm", options.clip_norm);
  std::visit(
      [](const auto& rule) {
        check_setting("learning_rate", rule.learning_rate);
        check_setting("weight_decay", rule.weight_decay);
      },
      options.rule);
  if (const auto* const adam = std::get_if<AdamW>(&options.rule)) {
    check_setting("beta1", adam->beta1, 1);
    check_setting("beta2", adam->beta2, 1);
    check_setting("epsilon", adam->epsilon);
  } else {
    check_setting("momentum", std::get<Sgd>(options.rule).momentum);
  }
  NamedTensors state{{std::string(kSteps), Tensor::zeros({}, DType::int64)}};
  for (const auto& [name, tensor] : parameters) {
    if (tensor.dtype() != DType::float32 || !tensor.is_contiguous())
      fail("the parameter ", excerpt(name), " is not contiguous float32");
    state[layers::parameter_key(name)] = tensor;
    for (const std::string& moment : moments_of(options))
      state[moment + name] = Tensor::zeros(tensor.shape());
  }
  return state;
}

Term gradient_norm(const GraphBuilder& graph, const Terms& gradients) {
  Term squares = graph.number(0);
  for (const Term& gradient : gradients)
    squares = squares + apply_op("ReduceSumSquare", {gradient}, {{"keepdims", 0}});
  return apply_op("Sqrt", {squares});
}

Update add_update(const GraphBuilder& graph, const UpdateOptions& options, const NamedTerms& parameters,
                  const Terms& gradients, const Term& norm) {
  const auto scalar = [&](std::string_view name, DType dtype) {
    return graph.input({std::string(name), dtype, std::vector<SymbolicSize>()});
  };
  const Term steps = scalar(kSteps, DType::int64);
  Update update{scalar("learning_rate", DType::float64), {{std::string(kSteps), steps, steps + 1}}};
  const Term clipping = apply_op("Min", {options.clip_norm / (norm + 1e-6), graph.number(1)});
  const Rule rule = std::visit(
      [&](const auto& held) { return rule_of(held, update.learning_rate, update.carried[0].next); },
      options.rule);
  for (size_t k = 0; k < parameters.size(); ++k) {
    const auto& [name, parameter] = parameters[k];
    const size_t first = update.carried.size();
    for (const std::string& moment : moments_of(options))
      update.carried.push_back(
          {moment + name, graph.input({moment + name, DType::float32, parameter.shape()})});
    const Term next = rule(parameter, options.clip_norm > 0 ? gradients[k] * clipping : gradients[k],
                           std::span(update.carried).subspan(first));
    update.carried.push_back({layers::parameter_key(name), parameter, next});
  }
  return update;
}

int64_t steps_in(const NamedTensors& state) { return *state.find(kSteps)->second.data<int64_t>(); }

double learning_rate_at(const UpdateOptions& options, int64_t step) {
  const double factor = options.schedule ? options.schedule(step) : 1;
  check_setting("the schedule's factor", factor);
  return factor * std::visit([](const auto& rule) { return rule.learning_rate; }, options.rule);
}

LearningSchedule cosine_schedule(int64_t steps, int64_t warmup, double last) {
  if (warmup < 0 || steps <= warmup)
    fail("the schedule has ", steps, " steps, expected more than its warmup of ", warmup);
  return [=](int64_t step) {
    if (step < warmup) return static_cast<double>(step + 1) / static_cast<double>(warmup);
    const double part =
        static_cast<double>(std::min(step, steps) - warmup) / static_cast<double>(steps - warmup);
    // The C library's cosine may differ from CPU to CPU.
    return last + (1 - last) * (1 + math::sincos_of_turns(part / 2).cos) / 2;
  };
}

}  // namespace rondel::train
