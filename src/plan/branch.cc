// A branch that is decided while running: a step that holds two nested programs.
#include "plan/operations.h"

namespace rondel::plan {
namespace {

// Writes the arena and the results. Reads the condition, and the captures of each branch.
class Branch : public Step {
 public:
  Branch(const Values& written, const Values& read, Routine when_false, Routine when_true)
      : Step(written, read),
        branches_{std::move(when_false.program), std::move(when_true.program)},
        captures_{when_false.captures.size(), when_true.captures.size()} {
    is_unbounded = true;
  }

  void run(const Frame& frame) const override {
    auto* const arena = at<std::byte>(frame, 0);
    const int side = *at<uint8_t>(frame, writes) != 0 ? 1 : 0;
    for (size_t k = 1; k < writes; ++k) Program::set_port(arena, k - 1, at(frame, k));
    for (size_t k = 0; k < captures_[side]; ++k)
      Program::set_port(arena, writes - 1 + k, at(frame, writes + 1 + side * captures_[0] + k));
    branches_[side].run_nested(arena, frame.sizes, frame.fault);
  }

 private:
  Program branches_[2];
  size_t captures_[2];
};

}  // namespace

Values branched(const Value& condition, const std::function<Values(bool)>& branch) {
  Builder& builder = condition.builder();
  const auto compiled = [&](bool holds) {
    Body body;
    builder.within(body, [&] { body.results = branch(holds); });
    return builder.compile_nested(body);
  };
  Routine when_false = compiled(false);
  Routine when_true = compiled(true);
  if (when_false.results != when_true.results) throw NeedsRun();
  Values read{condition};
  for (const Routine* const routine : {&when_false, &when_true})
    read.insert(read.end(), routine->captures.begin(), routine->captures.end());
  Values written{
      builder.allocate_varying({DType::uint8, {max(when_false.arena_bytes, when_true.arena_bytes)}})};
  for (const Spec& spec : when_true.results) written.push_back(builder.allocate_varying(spec));

  builder.emit<Branch>(written, read, std::move(when_false), std::move(when_true));
  return {written.begin() + 1, written.end()};
}

}  // namespace rondel::plan
