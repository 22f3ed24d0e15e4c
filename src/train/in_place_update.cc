#include "train/in_place_update.h"

#include <algorithm>

#include "rondel/cancellation.h"
#include "runtime/model_data.h"

namespace rondel::train {
namespace {

// Each output may share its memory with the input of the same name. That is safe because the rules are
// elementwise, and read an old value only on the way to the new one.
Model update_model(const std::vector<Port>& parameters, const UpdateOptions& options, int threads) {
  const GraphBuilder graph;
  NamedTerms terms;
  NamedTerms inputs;
  Terms gradients;
  for (const Port& port : parameters) {
    terms.emplace_back(port.name, graph.input(port));
    inputs.emplace_back("gradients." + port.name, gradients.emplace_back(graph.input(port)));
  }
  const Term norm = graph.input({"gradient_norm", DType::float32, std::vector<SymbolicSize>()});
  Update update;
  graph.in_scope("optimizer", [&] { update = add_update(graph, options, terms, gradients, norm); });
  inputs.insert(inputs.end(), {{"gradient_norm", norm}, {"learning_rate", update.learning_rate}});

  NamedTerms outputs;
  for (const Carried& each : update.carried) {
    inputs.emplace_back(each.name, each.now);
    outputs.emplace_back(each.name + ".next", each.next);
  }
  return graph.model(inputs, outputs, {threads, Precision::ieee});
}

}  // namespace

InPlaceUpdate::InPlaceUpdate(const std::vector<Port>& parameters, const UpdateOptions& options, int threads)
    : model_(update_model(parameters, options, threads)),
      runner_(std::make_unique<Runner>(ModelData::of(model_), ModelData::of(model_).settings_for({}), true)),
      inputs_(model_.inputs().size()),
      outputs_(model_.outputs().size()) {}

void InPlaceUpdate::run(std::span<const TensorView> gradients, float norm, double learning_rate,
                        const NamedTensors& state) {
  auto input = std::ranges::copy(gradients, inputs_.begin()).out;
  *input++ = {&norm, DType::float32};
  *input++ = {&learning_rate, DType::float64};
  for (void*& output : outputs_) {
    const Tensor& tensor = state.at(model_.inputs()[input - inputs_.begin()].name);
    *input++ = view_of(tensor);
    output = tensor.raw_data();
  }
  const CancellationScope uncancellable({});
  runner_->run(inputs_, [this](std::span<const TensorView> /*shapes*/, std::span<void*> addresses) {
    std::ranges::copy(outputs_, addresses.begin());
  });
}

}  // namespace rondel::train
