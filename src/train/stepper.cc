#include "train/stepper.h"

#include <algorithm>

#include "base/fail.h"

namespace rondel::train {
namespace {

Model stepping_model(const GraphBuilder& graph, NamedTerms inputs, NamedTerms outputs,
                     const std::vector<layers::Carried>& carried, Streaming& streaming) {
  streaming.independent = true;  // a batch is whole sequences
  for (const layers::Carried& each : carried) {
    inputs.emplace_back(each.name, each.now);
    outputs.emplace_back(streaming.state[each.name] = each.name + ".next", each.next);
  }
  return graph.model(inputs, outputs, {.precision = Precision::ieee});
}

}  // namespace

Stepper::Stepper(const GraphBuilder& graph, NamedTerms inputs, NamedTerms results,
                 const std::vector<layers::Carried>& carried, int threads)
    : model_(stepping_model(graph, std::move(inputs), std::move(results), carried, streaming_)),
      stream_(model_, {.streaming = {.independent = true}, .threads = threads}),
      views_(model_.inputs().size()) {}

template <class Visitor>
void Stepper::for_each_carried(const Visitor& visit) const {
  for (int64_t back = 1; back <= std::ssize(streaming_.state); ++back)
    visit(model_.inputs().end()[-back].name, stream_.results().end()[-back]);
}

std::span<const TensorView> Stepper::run(std::span<const TensorView> given, const NamedTensors& state) {
  std::ranges::copy(given, views_.begin());
  for (size_t i = given.size(); i < views_.size(); ++i)
    views_[i] = view_of(state.at(model_.inputs()[i].name));
  const std::span<const TensorView> outputs = stream_.step(views_);
  for_each_carried([&](const std::string& name, const TensorView& next) {
    const Tensor& tensor = state.at(name);
    if (next.dtype != tensor.dtype() || !std::ranges::equal(next.shape, tensor.shape()))
      fail("the state ", excerpt(name), " changes its shape");
  });
  return outputs.first(outputs.size() - streaming_.state.size());
}

void Stepper::commit(const NamedTensors& state) const {
  for_each_carried([&](const std::string& name, const TensorView& next) {
    std::copy_n(static_cast<const std::byte*>(next.data), next.nbytes(), state.at(name).raw_data());
  });
}

}  // namespace rondel::train
