// rondel.Check: refuses a run unless every element of a condition is true. Exported models use it for what
// tracing assumed of their sizes, which becomes a guard of the plan and so adds no step.
#include "ops/common.h"

namespace rondel::ops {
namespace {

std::string refusal(const InferenceContext& context) {
  return "the inputs fail the model's check " + excerpt(context.text("message"));
}

// Checks a condition that depends on data.
class CheckStep : public Step {
 public:
  CheckStep(const Value& condition, std::string message)
      : Step({}, {condition}), count_(condition.numel()), message_(std::move(message)) {}

  void run(const Frame& frame) const override {
    if (std::ranges::count(std::span(at<uint8_t>(frame, 0), frame[count_]), 0) > 0) frame.fault.step = this;
  }
  std::string explain(const Fault& /*fault*/) const override { return message_; }

 private:
  BoundSize count_;
  std::string message_;
};

void infer_check(InferenceContext& context) {
  if (context.dtype(0) != DType::bool_)
    fail("the condition is ", to_string(context.dtype(0)), ", expected bool");
  infer_as_input(context);
}

Values lower_check(LoweringContext& context) {
  try {
    if (context[0].buffer->depends_on != plan::Dependence::data && context[0].numel().is_number()) {
      if (std::ranges::count(contents_of(context[0]), Size(0)) > 0) fail(refusal(context));
      return context.given;
    }
  } catch (const NeedsRun&) {
    // A step checks it.
  }
  context.builder.emit<CheckStep>(dense(context[0]), refusal(context));
  return context.given;
}

constexpr Op kCheck[] = {{.name = "rondel.Check",
                          .inputs = {1, 1},
                          .infer = infer_check,
                          .lower = lower_check,
                          .along = along_elements,
                          .attributes = "message",
                          .is_always_kept = true}};

}  // namespace

Ops check_ops() { return kCheck; }

}  // namespace rondel::ops
