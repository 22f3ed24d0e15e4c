#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "threading/thread_pool.h"
#include "train/in_place_update.h"
#include "train/stepper.h"

namespace rondel::train {
namespace {

constexpr std::string_view kStatePrefix = "state.";

void zero_carried(const NamedTensors& state) {
  for (const auto& [name, tensor] : state) {
    if (name.starts_with(kStatePrefix)) tensor.storage().fill({});
  }
}

// The weight of each term of the loss, from the mask and the lengths. Undefined if all count equally.
Term weights_for(const layers::LayerTracer& made, const Term& mask) {
  const bool has_steps = made.y.rank() > 2 || (made.y.rank() == 2 && made.y.shape()[1].index() == 1);
  if (!made.lengths.defined() || !has_steps) return mask;
  const Term live = apply_op("Cast", {layers::within_lengths(made.lengths, made.y)}, {{"to", "float32"}});
  return !mask.defined() ? live : layers::with_rank(mask, 2) * layers::with_rank(live, mask.rank());
}

// Returns the weighted mean loss and the total weight. A masked target may be NaN, or not a valid class.
std::pair<Term, Term> mean_loss(const Loss& loss, const Term& prediction, Term target, const Term& weights) {
  const GraphBuilder graph = prediction.graph();
  const auto as_large_as = [&](const Term& x) {
    if (weights.rank() > x.rank()) fail("the mask has ", weights.rank(), " axes, and the loss ", x.rank());
    return layers::with_rank(weights, x.rank());
  };
  const auto masked = [&](const Term& x) {
    return apply_op("Where",
                    {apply_op("Cast", {as_large_as(x)}, {{"to", "bool"}}), x, graph.number(0, x.dtype())});
  };
  const auto total = [](const Term& x) { return apply_op("ReduceSum", {x}, {{"keepdims", 0}}); };
  if (weights.defined()) target = masked(target);
  const Term losses = loss(prediction, target);
  const Term weight = weights.defined()
                          ? total(apply_op("Expand", {as_large_as(losses), apply_op("Shape", {losses})}))
                          : apply_op("Cast", {apply_op("Size", {losses})}, {{"to", "float32"}});
  const Term sum = total(weights.defined() ? masked(losses) * as_large_as(losses) : losses);
  return {sum / apply_op("Where", {apply_op("Cast", {weight}, {{"to", "bool"}}), weight, graph.number(1)}),
          weight};
}

Port open_port(const char* name, const Tensor& sample, const Term& prediction) {
  Port port{name, sample.dtype(), {{sample.shape().begin(), sample.shape().end()}}};
  for (int64_t axis = 0; axis < std::min<int64_t>(std::ssize(sample.shape()), prediction.rank()); ++axis) {
    if (prediction.shape()[axis].index() == 1) (*port.shape)[axis] = prediction.shape()[axis];
  }
  return port;
}

}  // namespace

struct TrainerData {
  enum class Purpose : uint8_t {
    evaluation,  // the loss
    training,    // the loss and the gradients, for an InPlaceUpdate
    whole_step,  // the loss, the gradients and the update, in one model
  };

  // What runs one kind of batch.
  struct Pass {
    // Gives the loss and its weight; and in training, the gradients' norm and then each gradient.
    Stepper stepper;
    std::vector<Port> states;
    layers::LayerVersions versions;
    std::optional<InPlaceUpdate> update;
  };

  Pass build(const Batch& batch, Purpose purpose) const;
  BatchLoss run(const Batch& batch, bool training);

  Layer layer;
  TrainerOptions options;
  NamedTensors state;
  NamedTensors evaluation_state;                      // shares its parameters with `state`
  std::map<std::array<size_t, 6>, Pass> passes = {};  // by the kind of batch
};

TrainerData::Pass TrainerData::build(const Batch& batch, Purpose purpose) const {
  const bool training = purpose != Purpose::evaluation;
  const layers::LayerTracer made(
      layer, {training, batch.lengths.defined(), batch.resets.defined(), options.carry_state});
  const GraphBuilder& graph = made.graph;
  if (!batch.y.defined()) fail("the batch has no y");
  if (batch.mask.defined() && batch.mask.dtype() != DType::float32)
    fail("the mask is ", to_string(batch.mask.dtype()), ", expected float32");
  NamedTerms inputs = made.inputs();
  const Term target = inputs.emplace_back("y", graph.input(open_port("y", batch.y, made.y))).second;
  const Term mask =
      batch.mask.defined()
          ? inputs.emplace_back("mask", graph.input(open_port("mask", batch.mask, made.y))).second
          : Term();
  Term loss;
  Term weight;
  graph.in_scope("loss", [&] {
    std::tie(loss, weight) = mean_loss(options.loss, made.y, target, weights_for(made, mask));
  });
  NamedTerms numbers{{"loss", loss}, {"weight", weight}};

  std::vector<Carried> carried{made.random};
  std::vector<Port> states;
  for (const Carried& each : made.states) {
    carried.push_back({std::string(kStatePrefix) + each.name, each.now, each.next});
    states.push_back({carried.back().name, DType::float32, each.now.shape()});
  }
  Terms parameters;
  for (const auto& [name, term] : made.parameters) {
    const auto own = state.find(layers::parameter_key(name));
    if (own == state.end() || own->second.raw_data() != made.parameter_values[parameters.size()].raw_data())
      fail("the layer has been initialised again; make a new trainer");
    parameters.push_back(term);
    if (purpose != Purpose::whole_step) inputs.emplace_back(own->first, term);
  }

  Terms gradients;
  Term norm;
  if (training) {
    gradients = graph.gradients({loss}, {graph.number(1)}, parameters);
    graph.in_scope("optimizer", [&] { norm = gradient_norm(graph, gradients); });
    numbers.emplace_back("gradient_norm", norm);
  }
  std::optional<InPlaceUpdate> in_place;
  if (purpose == Purpose::training) {
    std::vector<Port> ports;
    for (const auto& [name, term] : made.parameters) {
      numbers.emplace_back("gradients." + name, gradients[ports.size()]);
      ports.push_back({name, DType::float32, term.shape()});
    }
    in_place.emplace(ports, options.update, options.threads);
  } else if (purpose == Purpose::whole_step) {
    graph.in_scope("optimizer", [&] {
      const Update update = add_update(graph, options.update, made.parameters, gradients, norm);
      inputs.emplace_back("learning_rate", update.learning_rate);
      carried.insert(carried.end(), update.carried.begin(), update.carried.end());
    });
  }
  return {{graph, inputs, numbers, carried, options.threads}, states, made.versions, std::move(in_place)};
}

BatchLoss TrainerData::run(const Batch& batch, bool training) {
  if (batch.x.shape().empty()) fail("the batch has no x");
  std::array<TensorView, 5> views;
  std::array<size_t, 6> kind{training ? 1U : 0U};
  size_t count = 0;
  for (size_t slot = 1;
       const Tensor* const tensor : {&batch.x, &batch.lengths, &batch.resets, &batch.y, &batch.mask}) {
    kind[slot++] = tensor->defined() ? 1 + tensor->shape().size() : 0;
    if (tensor->defined()) views[count++] = view_of(*tensor);
    if (tensor->defined() && (tensor->shape().empty() || tensor->shape()[0] != batch.x.shape()[0]))
      fail("the batch has a tensor of shape ", bracketed(tensor->shape()), ", and x has ", batch.x.shape()[0],
           " rows");
  }
  auto found = passes.find(kind);
  if (found == passes.end() || !found->second.versions.are_current())
    found =
        passes.insert_or_assign(kind, build(batch, training ? Purpose::training : Purpose::evaluation)).first;
  Pass& pass = found->second;
  NamedTensors& held = training ? state : evaluation_state;
  for (const Port& port : pass.states) {
    const auto size_of = [&](const SymbolicSize& size) {
      return size.index() == 0 ? std::get<0>(size) : batch.x.shape()[0];
    };
    Tensor& value = held[port.name];
    if (value.defined() && std::ranges::equal(*port.shape, value.shape(), {}, size_of)) continue;
    Shape shape(port.shape->size());
    std::ranges::transform(*port.shape, shape.begin(), size_of);
    value = Tensor::zeros(shape);
  }

  const double rate = training ? learning_rate_at(options.update, steps_in(state)) : 0;
  const std::span<const TensorView> results = pass.stepper.run(std::span(views).first(count), held);
  const BatchLoss result{results[0].values()[0], results[1].values()[0]};
  if (training && !std::isfinite(result.loss))
    fail("the loss is ", std::isnan(result.loss) ? "NaN" : "infinite", " at step ", steps_in(state) + 1);
  if (training && !std::isfinite(results[2].values()[0]))
    fail("a gradient is NaN or infinite at step ", steps_in(state) + 1);
  if (pass.update) pass.update->run(results.subspan(3), results[2].values()[0], rate, state);
  pass.stepper.commit(held);
  return result;
}

Trainer::Trainer(const Layer& layer, const TrainerOptions& options)
    : data_(new TrainerData{layer, options, initial_state(layer.parameters(), options.update), {}}) {
  if (!options.loss) fail("the trainer has no loss");
  requested_threads({options.threads});
  data_->evaluation_state = data_->state;
  for (NamedTensors* state : {&data_->state, &data_->evaluation_state})
    (*state)["random"] = layers::random_tensor(fold_in({options.seed}, 2));
}

BatchLoss Trainer::step(const Batch& batch) { return data_->run(batch, true); }
BatchLoss Trainer::evaluate(const Batch& batch) { return data_->run(batch, false); }

void Trainer::reset_state() {
  zero_carried(data_->state);
  reset_evaluation_state();
}

void Trainer::reset_evaluation_state() { zero_carried(data_->evaluation_state); }

int64_t Trainer::steps() const { return steps_in(data_->state); }
const Layer& Trainer::layer() const { return data_->layer; }
const TrainerOptions& Trainer::options() const { return data_->options; }
Model Trainer::to_model(const Batch& batch) const {
  return data_->build(batch, TrainerData::Purpose::whole_step).stepper.model();
}

NamedTensors Trainer::state() const {
  NamedTensors copies = data_->state;
  for (auto& [name, tensor] : copies) tensor = tensor.clone();
  return copies;
}

void Trainer::set_state(const NamedTensors& state) {
  const auto is_carried = [](const auto& entry) { return entry.first.starts_with(kStatePrefix); };
  for (const auto& entry : data_->state) {
    if (is_carried(entry)) continue;
    const auto& [name, own] = entry;
    const auto given = state.find(name);
    if (given == state.end() || !given->second.defined() || given->second.dtype() != own.dtype() ||
        given->second.shape() != own.shape())
      fail("the state has no ", excerpt(name), " of ", to_string(own.dtype()), " ", bracketed(own.shape()));
  }
  for (const auto& entry : state) {
    if (!is_carried(entry) && !data_->state.contains(entry.first))
      fail("the state has ", excerpt(entry.first), ", which this trainer does not");
  }
  std::erase_if(data_->state, is_carried);
  for (const auto& entry : state)
    is_carried(entry) ? void(data_->state[entry.first] = entry.second.clone())
                      : data_->state.at(entry.first).copy_from(entry.second);
}

}  // namespace rondel::train
