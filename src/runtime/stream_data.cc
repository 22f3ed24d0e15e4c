#include "runtime/stream_data.h"

#include "rondel/internal/arguments.h"
#include "runtime/causal_stream.h"
#include "runtime/frame_stream.h"
#include "system/process.h"
#include "threading/thread_pool.h"

namespace rondel {
namespace {

Streaming merged(Streaming recorded, const Streaming& given) {
  if (!given.state.empty() || given.independent) recorded.state = given.state;
  if (!given.time.empty() || given.independent) recorded.time = given.time;
  recorded.independent = given.independent || (recorded.independent && given.time.empty());
  std::erase_if(recorded.initial, [&](const auto& entry) { return !recorded.state.contains(entry.first); });
  for (const auto& [name, output] : given.state) recorded.fixed.erase(name);
  for (const auto& [name, value] : given.fixed) recorded.fixed[name] = value;
  for (const auto& [name, value] : given.initial) recorded.initial[name] = value;
  for (const auto& [name, shape] : given.shapes) recorded.shapes[name] = shape;
  for (const auto& [name, axis] : given.batch_axes) recorded.batch_axes[name] = axis;
  if (given.framing) recorded.framing = given.framing;
  return recorded;
}

}  // namespace

StreamData::Turn::Turn(const StreamData& stream) : stream_(&stream) {
  if (stream.is_busy.exchange(true, std::memory_order_acquire))
    fail("the stream is in another call; give each thread its own");
}

std::unique_ptr<StreamData> StreamData::make(const Model& model, const StreamOptions& options) {
  Streaming how =
      checked_streaming(ModelData::of(model).network, merged(model.streaming(), options.streaming));
  if (how.time.empty()) return std::make_unique<FrameStream>(model, std::move(how), options);
  return std::make_unique<CausalStream>(model, std::move(how), options);
}

StreamData::StreamData(const Model& of, Streaming how, const StreamOptions& options)
    : model(of),
      streaming(std::move(how)),
      settings(ModelData::of(of).settings_for(
          {.threads = requested_threads({options.threads}), .precision = options.precision})),
      graph(&ModelData::of(model)),
      arguments(model.inputs().size()) {
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    Port port = model.inputs()[i];
    if (const auto fixed = streaming.fixed.find(port.name); fixed != streaming.fixed.end()) {
      arguments[i] = view_of(fixed->second);
      if (port.name == kSeedInput && has_spec(arguments[i], DType::uint64, Shape{2})) {
        call_number = fixed->second.data<uint64_t>() + 1;
        first_call_number_ = *call_number;
      }
    } else if (!streaming.state.contains(port.name)) {
      if (const auto shape = streaming.shapes.find(port.name); shape != streaming.shapes.end())
        port.shape.emplace(shape->second.begin(), shape->second.end());
      inputs.push_back(std::move(port));
      input_places.push_back(i);
    }
  }
  for (size_t k = 0; k < model.outputs().size(); ++k) {
    const auto is_next = [&](const auto& state) { return state.second == model.outputs()[k].name; };
    if (std::ranges::any_of(streaming.state, is_next)) continue;
    outputs.push_back(model.outputs()[k]);
    output_places.push_back(k);
  }
  results.resize(outputs.size());
  result_slots.resize(outputs.size());
}

void StreamData::set_state_ports(std::vector<Port> ports) {
  state_ports = std::move(ports);
  loaded_views.reserve(state_ports.size());
  loaded_sizes.reserve(state_ports.size() * kMaxRank);
}

void StreamData::gather_inputs(std::span<const TensorView> frame, bool needs_data) {
  if (frame.size() != inputs.size())
    fail("the stream has ", inputs.size(), " inputs, and ", frame.size(), " are given");
  for (size_t i = 0; i < frame.size(); ++i) {
    if (needs_data && frame[i].data == nullptr && frame[i].numel() > 0)
      fail("input ", excerpt(inputs[i].name), " is missing, expected ", type_of(inputs[i]));
    check_input(inputs[i], frame[i].dtype, frame[i].shape);
    arguments[input_places[i]] = {needs_data ? frame[i].data : nullptr, frame[i].dtype, frame[i].shape};
  }
}

void StreamData::fit_slots(std::span<const TensorView> shapes) {
  for (size_t k = 0; k < slots.size(); ++k) slots[k].fit(shapes[k].dtype, shapes[k].shape);
}

void StreamData::reserve_slots(std::span<const TensorView> shapes) {
  fit_slots(shapes);
  for (size_t k = 0; k < result_slots.size(); ++k) {
    const TensorView& shape = shapes[output_places[k]];
    Slot& slot = result_slots[k];
    slot.data == nullptr ? slot.fit(shape.dtype, shape.shape) : slot.reserve(shape.nbytes());
    if (results[k].data != nullptr) results[k] = slot.view();
  }
}

void StreamData::run() {
  runner->run(arguments, [this](std::span<const TensorView> shapes, std::span<void*> addresses) {
    fit_slots(shapes);
    for (size_t k = 0; k < slots.size(); ++k) addresses[k] = slots[k].data;
    // Slots and result slots are swapped after a step, so both are allocated now and the second step
    // allocates nothing.
    for (size_t k = 0; k < result_slots.size(); ++k) {
      if (result_slots[k].data == nullptr)
        result_slots[k].fit(shapes[output_places[k]].dtype, shapes[output_places[k]].shape);
    }
  });
}

void StreamData::commit() {
  if (call_number != nullptr) ++*call_number;
  is_planned = true;
  for (size_t k = 0; k < results.size(); ++k) {
    std::swap(result_slots[k], slots[output_places[k]]);
    results[k] = result_slots[k].view();
  }
}

void StreamData::step(std::span<const TensorView> frame) {
  gather(frame);
  run();
  commit();
}

SharedPlan StreamData::prepare_for(std::span<const TensorView> views, std::vector<SharedPlan>* refusals) {
  SharedPlan plan = runner->prepare(views, refusals);
  if (plan->error) {
    // Where the plan needs an input's value it has taken 0, which may not be valid.
    if (refusals == nullptr && !plan->sizes.reads_missing_data(views)) std::rethrow_exception(plan->error);
    return nullptr;
  }
  is_planned = true;
  // Weights may be mapped from a file, and no step should wait for them to be read.
  for (const Storage& constant :
       refusals == nullptr ? std::span(plan->constants) : std::span<const Storage>())
    system::touch(constant.data(), constant.nbytes());
  if (!plan->ports.next) reserve_slots(runner->prepared_results());
  return plan;
}

void StreamData::reset() {
  if (call_number != nullptr) *call_number = first_call_number_;
  reset_state();
}

}  // namespace rondel
