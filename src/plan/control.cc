// Loops and branches that are decided while running. Each holds programs of its own.
#include <algorithm>
#include <cstring>

#include "plan/operations.h"

namespace rondel::plan {
namespace {

int64_t nbytes_of(const Spec& spec) { return product_of(spec.shape) * item_size(spec.dtype); }

// Control never runs while building unless a guard asks, so that a model that loops for ever still loads.
Value allocate_varying(Builder& builder, const Spec& spec) {
  Value value = builder.allocate(spec.dtype, spec.shape);
  value.buffer->varies = true;
  return value;
}

void append(Values& values, const Values& more) { values.insert(values.end(), more.begin(), more.end()); }

// Writes the arena, the results and a spare for each carried value. Reads the trips, the carried values, the
// sequences and the captures.
class Repeat : public Step {
 public:
  Repeat(const Values& written, const Values& read, const std::vector<Spec>& parameters, Routine body,
         const Repetition& repetition)
      : Step(written, read),
        body_(std::move(body.program)),
        carried_(repetition.carried.size()),
        parameters_(parameters.size()),
        results_(body.results.size()),
        conditional_(repetition.conditional) {
    for (const Spec& spec : parameters) port_bytes_.push_back(nbytes_of(spec));
    for (const Spec& spec : body.results) port_bytes_.push_back(nbytes_of(spec));
  }

  void run(const Frame& frame) const override {
    auto* const arena = at<std::byte>(frame, 0);
    // Carried value k after `trips` trips.
    const auto carried = [&](size_t k, int64_t trips) {
      return at<std::byte>(frame, 1 + k + (trips == 0 ? writes : trips % 2 == 1 ? 0 : results_));
    };
    for (size_t k = writes + parameters_; k < addresses.size(); ++k)
      Program::set_port(arena, k - writes + results_, at(frame, k));
    int64_t trip = 0;
    Program::set_port(arena, 0, &trip);
    for (; trip < *at<int64_t>(frame, writes) && (!conditional_ || *carried(0, trip) != std::byte{0});
         ++trip) {
      for (size_t k = 1; k < parameters_; ++k)
        Program::set_port(
            arena, k,
            k <= carried_ ? carried(k - 1, trip) : at<std::byte>(frame, writes + k) + trip * port_bytes_[k]);
      for (size_t k = 0; k < results_; ++k) {
        const size_t port = parameters_ + k;
        Program::set_port(
            arena, port,
            k < carried_ ? carried(k, trip + 1) : at<std::byte>(frame, 1 + k) + trip * port_bytes_[port]);
      }
      body_.run_nested(arena, frame.fault);
      if (frame.fault) return;
    }
    for (size_t k = 0; k < carried_ && trip % 2 == 0; ++k)
      std::copy_n(carried(k, trip), port_bytes_[1 + k], carried(k, 1));
  }

 private:
  Program body_;
  size_t carried_;
  size_t parameters_;
  size_t results_;
  bool conditional_;
  std::vector<int64_t> port_bytes_;
};

// Writes the arena and the results. Reads the condition, and the captures of each branch.
class Branch : public Step {
 public:
  Branch(const Values& written, const Values& read, Routine when_false, Routine when_true)
      : Step(written, read),
        branches_{std::move(when_false.program), std::move(when_true.program)},
        captures_{when_false.captures.size(), when_true.captures.size()} {}

  void run(const Frame& frame) const override {
    auto* const arena = at<std::byte>(frame, 0);
    const int side = *at<uint8_t>(frame, writes) != 0 ? 1 : 0;
    for (size_t k = 1; k < writes; ++k) Program::set_port(arena, k - 1, at(frame, k));
    for (size_t k = 0; k < captures_[side]; ++k)
      Program::set_port(arena, writes - 1 + k, at(frame, writes + 1 + side * captures_[0] + k));
    branches_[side].run_nested(arena, frame.fault);
  }

 private:
  Program branches_[2];
  size_t captures_[2];
};

}  // namespace

Values repeated(const Repetition& repetition, const std::function<Values(const Values&)>& body) {
  Builder& builder = repetition.trips.builder();
  const size_t carried = repetition.carried.size();
  std::vector<Spec> parameters{{DType::int64, {}}};
  Values read{repetition.trips};
  for (const Value& x : repetition.carried) parameters.push_back(read.emplace_back(dense(x)).spec());
  for (const Value& x : repetition.sequences)
    parameters.push_back(selected(read.emplace_back(dense(x)), 0, 0).spec());
  for (const Value& x : repetition.sequences) builder.mixed_sizes.push_back(x.shape[0]);
  Routine routine = builder.routine(parameters, body);
  append(read, routine.captures);

  Values results;
  Values spares;
  for (Spec spec : routine.results) {
    if (results.size() < carried) {
      if (spec != parameters[1 + results.size()]) throw NotInvariant();
      spares.push_back(allocate_varying(builder, spec));
    } else {
      spec.shape.insert(spec.shape.begin(),
                        std::max<int64_t>(0, builder.known_integers(repetition.trips)[0]));
    }
    results.push_back(allocate_varying(builder, spec));
  }
  Values written{allocate_varying(builder, {DType::uint8, {routine.program.arena_bytes}})};
  append(written, results);
  append(written, spares);
  builder.decides_on_data = builder.decides_on_data || repetition.conditional;
  builder.emit<Repeat>(written, read, parameters, std::move(routine), repetition);
  return results;
}

Values branched(const Value& condition, const std::function<Values(bool)>& branch) {
  Builder& builder = condition.builder();
  Routine when_false = builder.routine({}, [&](const Values&) { return branch(false); });
  Routine when_true = builder.routine({}, [&](const Values&) { return branch(true); });
  if (when_false.results != when_true.results) throw NotInvariant();
  Values read{condition};
  append(read, when_false.captures);
  append(read, when_true.captures);
  Values written{allocate_varying(
      builder, {DType::uint8, {std::max(when_false.program.arena_bytes, when_true.program.arena_bytes)}})};
  for (const Spec& spec : when_true.results) written.push_back(allocate_varying(builder, spec));
  builder.decides_on_data = true;
  builder.emit<Branch>(written, read, std::move(when_false), std::move(when_true));
  return {written.begin() + 1, written.end()};
}

}  // namespace rondel::plan
