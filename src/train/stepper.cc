#include "train/stepper.h"

#include <algorithm>

#include "base/fail.h"

namespace rondel::train {
namespace {

Model stepping_model(const GraphBuilder& graph, NamedTerms inputs, NamedTerms outputs,
                     const std::vector<layers::Carried>& carried, Streaming& streaming) {
  for (const layers::Carried& each : carried) {
    inputs.emplace_back(each.name, each.now);
    outputs.emplace_back(streaming.state[each.name] = each.name + ".next", each.next);
  }
  return graph.model(inputs, outputs, {.precision = Precision::ieee});
}

}  // namespace

Stepper::Stepper(const GraphBuilder& graph, NamedTerms inputs, NamedTerms numbers,
                 const std::vector<layers::Carried>& carried, int threads)
    : model_(stepping_model(graph, std::move(inputs), std::move(numbers), carried, streaming_)),
      stream_(model_, {.threads = threads}),
      views_(model_.inputs().size()) {}

std::span<const TensorView> Stepper::run(std::span<const TensorView> given, const NamedTensors& state) {
  std::ranges::copy(given, views_.begin());
  for (size_t i = given.size(); i < views_.size(); ++i)
    views_[i] = view_of(state.at(model_.inputs()[i].name));
  return stream_.step(views_);
}

void Stepper::commit(const NamedTensors& state) const {
  const std::span<const TensorView> results = stream_.results();
  for (int64_t back = 1; back <= std::ssize(streaming_.state); ++back) {
    const std::string& name = model_.inputs().end()[-back].name;
    const TensorView& next = results.end()[-back];
    const Tensor& tensor = state.at(name);
    if (next.dtype != tensor.dtype() || !std::ranges::equal(next.shape, tensor.shape()))
      fail("the state ", excerpt(name), " changes its shape");
    std::copy_n(static_cast<const std::byte*>(next.data), tensor.nbytes(), tensor.raw_data());
  }
}

}  // namespace rondel::train
