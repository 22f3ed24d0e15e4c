#include "plan/repeat.h"

#include <algorithm>

#include "plan/lookahead.h"
#include "plan/operations.h"
#include "threading/cancellation.h"

namespace rondel::plan {
namespace {

constexpr int64_t kWorkPerTrip = 1 << 12;  // what a trip costs beside its steps' arithmetic
constexpr int64_t kLeastSharedWork = 1
                                     << 17;  // in a trip; with less, the barriers cost more than threads save

constexpr int64_t kMostPrefetched = 128 << 10;  // bytes of a slice; more would not stay in L2

Size nbytes_of(const Spec& spec) { return product_of(spec.shape) * item_size(spec.dtype); }

class Repeat : public Step {
 public:
  enum Written : uint8_t { kArena, kTables, kFirstResult };

  // A port of the body that starts at one of this step's operands, and moves on by `stride` bytes in each
  // trip.
  struct Port {
    size_t operand;
    BoundSize stride = 0;
    BoundSize nbytes = 0;  // of one slice, if it moves
  };
  // A value that the loop carries. It is in its input, and then in its result and its spare by turns.
  struct Carried {
    size_t parameter;  // ports
    size_t result;
    size_t spare;  // an operand
    BoundSize nbytes;
  };

  // Each worker has a Frame::bases of its own, in whole cache lines.
  static int64_t table_bytes(size_t ports) {
    return round_up((Program::kFirstPort + static_cast<int64_t>(ports)) * 8, 64);
  }

  Repeat(const Values& outputs, const Values& inputs, Program body, bool conditional)
      : Step(outputs, inputs), body_(std::move(body)), conditional_(conditional) {
    is_unbounded = true;
  }

  void run(const Frame& frame) const override {
    const WorkerContext& workers = frame.workers;
    auto* const bases = reinterpret_cast<uintptr_t*>(at<std::byte>(frame, kTables) +
                                                     workers.rank * table_bytes(ports.size()));
    uintptr_t* const table = bases + Program::kFirstPort;
    const auto address = [&](size_t operand) { return reinterpret_cast<uintptr_t>(at(frame, operand)); };
    int64_t trip = 0;
    bases[0] = 0;
    bases[1] = address(kArena);
    for (size_t p = 0; p < ports.size(); ++p) table[p] = address(ports[p].operand);
    table[0] = reinterpret_cast<uintptr_t>(&trip);
    if (workers.rank == 0) {
      for (const auto& [operand, nbytes] : totals)
        std::fill_n(at<std::byte>(frame, operand), frame[nbytes], std::byte{0});
    }

    Lookahead lookahead;
    Frame alone{bases, frame.sizes, frame.fault, {.is_cancellable = true}};
    Frame shared{bases, frame.sizes, frame.fault, workers};
    const auto look_ahead = [&] {
      lookahead.restart();
      for (const size_t p : moving) {
        const int64_t stride = frame[ports[p].stride];
        const Interval mine = workers.share(std::min(frame[ports[p].nbytes], kMostPrefetched), 64);
        lookahead.add(table[p] + stride + mine.begin, mine.size());
      }
    };
    look_ahead();
    if (lookahead.has_more()) alone.lookahead = shared.lookahead = &lookahead;
    const int64_t trips = *at<int64_t>(frame, writes);
    const int64_t work_per_trip = frame[body_.total_work] + kWorkPerTrip;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto pointer = [&](size_t port) { return reinterpret_cast<std::byte*>(table[port]); };
    bool in_step = false;
    PollTimer poll;
    for (; trip < trips && (!conditional_ || *pointer(1) != std::byte{0}); ++trip) {
      if (workers.size == 1) {
        for (const auto& step : body_.steps) {
          step->run(alone);
          if (frame.fault) return;
        }
      } else {
        run_together(shared, alone, in_step);
      }
      for (const size_t p : moving) table[p] += frame[ports[p].stride];
      if (alone.lookahead != nullptr) look_ahead();
      for (const Carried& each : carried) {
        std::swap(table[each.parameter], table[each.result]);
        if (trip == 0) table[each.result] = address(each.spare);
      }
      if (!poll.is_due(work_per_trip)) continue;
      if (workers.size > 1 && workers.agree_to_stop()) return;
      if (workers.size == 1 && poll_cancellation()) return void(frame.fault.step = this);
    }
    if (workers.rank > 0 || trip % 2 == 1) return;
    for (const Carried& each : carried)
      std::copy_n(pointer(each.parameter), frame[each.nbytes],
                  at<std::byte>(frame, ports[each.result].operand));
  }

  std::vector<Port> ports;
  std::vector<size_t> moving;  // the ports that have a stride
  std::vector<Carried> carried;
  std::vector<std::pair<size_t, BoundSize>> totals;  // each one's operand and its bytes

 private:
  // One trip on several threads, in which no step can fault. The first worker runs the small steps alone.
  void run_together(const Frame& shared, const Frame& alone, bool& in_step) const {
    for (const auto& step : body_.steps) {
      const bool is_shared = shared[step->threads] > 1;
      if (is_shared && !in_step) shared.workers.sync();
      in_step = is_shared;
      if (is_shared) {
        step->run(shared);
        shared.workers.sync();
      } else if (shared.workers.rank == 0) {
        step->run(alone);
      }
    }
  }

  Program body_;
  bool conditional_;
};

}  // namespace

Values emit_repeat(const RepeatInputs& inputs, Body& body) {
  Builder& builder = inputs.trips.builder();
  const size_t carried = inputs.carried.size();
  const size_t kept = carried + inputs.totals;
  if (inputs.conditional || !std::ranges::all_of(body.steps, &Step::is_pure)) body.threads = 1;
  Routine routine = builder.compile_nested(body);
  const size_t port_count = body.parameters.size() + routine.results.size() + routine.captures.size();

  // No result is a constant, so that planning ends even for a model that loops for ever.
  Values results;
  for (Spec spec : routine.results) {
    const bool is_stacked = results.size() >= kept;
    if (is_stacked) spec.shape.insert(spec.shape.begin(), max(0, contents_of(inputs.trips)[0]));
    const Value result = builder.allocate_varying(spec);
    results.push_back(is_stacked && inputs.stacks_backwards ? reversed(result, 0) : result);
  }
  Values written{builder.allocate_varying({DType::uint8, {routine.arena_bytes}}),
                 builder.allocate_varying({DType::uint8, {Repeat::table_bytes(port_count) * body.threads}})};
  written.insert(written.end(), results.begin(), results.end());
  const size_t first_spare = written.size();
  for (size_t k = 0; k < carried; ++k) written.push_back(builder.allocate_varying(routine.results[k]));
  Values read{inputs.trips};
  for (const Values* const list : {&inputs.carried, &inputs.sequences, &std::as_const(routine.captures)})
    read.insert(read.end(), list->begin(), list->end());

  Repeat& step = builder.emit<Repeat>(written, read, std::move(routine.program), inputs.conditional);
  const auto add_port = [&](size_t operand, bool moves) {
    const Value& x = step.operands[operand];
    if (moves) step.moving.push_back(step.ports.size());
    step.ports.push_back(moves ? Repeat::Port{operand, x.strides[0] * item_size(x.dtype),
                                              x.numel_of(1, x.rank()) * item_size(x.dtype)}
                               : Repeat::Port{operand});
  };
  size_t next_read = written.size();
  for (size_t k = 0; k <= carried; ++k) add_port(next_read++, false);
  for (size_t k = carried; k < kept; ++k) {
    add_port(Repeat::kFirstResult + k, false);
    step.totals.emplace_back(Repeat::kFirstResult + k, nbytes_of(routine.results[k]));
  }
  for (size_t k = 0; k < inputs.sequences.size(); ++k) add_port(next_read++, true);
  for (size_t k = 0; k < results.size(); ++k) {
    if (k < carried)
      step.carried.push_back({1 + k, step.ports.size(), first_spare + k, nbytes_of(routine.results[k])});
    add_port(Repeat::kFirstResult + k, k >= kept);
  }
  while (step.ports.size() < port_count) add_port(next_read++, false);

  if (body.threads > 1) {
    step.estimate.work = routine.shared_work * max(0, contents_of(inputs.trips)[0]);
    step.estimate.threads = max(1, min(routine.shared_work / kLeastSharedWork, routine.threads));
  }
  return results;
}

}  // namespace rondel::plan
