#include "causal/conversion.h"

#include <cstring>

#include "causal/converter.h"

namespace rondel::causal {

graph::ValueInfo info_of(const InputInfo& input, DType dtype, const Dim& length,
                         std::deque<Tensor>& settings) {
  if (!input.setting.empty()) {
    const Tensor& value = settings.emplace_back(Tensor::empty(input.shape, dtype));
    std::memcpy(value.raw_data(), input.setting.data(), input.setting.size());
    return graph::value_info_of(value);
  }
  graph::Dims shape(input.shape.begin(), input.shape.end());
  if (input.time_axis) shape[*input.time_axis] = length;
  return {shape, dtype};
}

Conversion::Conversion(const graph::Network& original, Request asked) : request(std::move(asked)) {
  Converter(original, *this);
}

void Conversion::check_length(int64_t frames) const {
  graph::GrowingInference infos(whole_);
  std::deque<Tensor> settings;
  for (size_t i = 0; i < whole_.inputs.size(); ++i)
    infos.set(whole_.graph.inputs[i], info_of(request.inputs[i], whole_.inputs[i].dtype, frames, settings));
  try {
    for (const Node& node : whole_.graph.nodes) {
      infos.add(node);
      const Tensor* const condition = node.op == "rondel.Check" ? infos[node.inputs[0]].constant : nullptr;
      if (condition != nullptr && std::ranges::count(plan::numbers_in<int64_t>(*condition), 0) > 0)
        fail("it fails the check ", excerpt(graph::InferenceContext(node, {}).text("message")));
    }
    for (const auto& [id, assumed] : shapes_) {
      const auto& [place, other_sizes] = assumed;
      const Timeline& timeline = timelines[place.timeline];
      graph::Dims shape(other_sizes.begin(), other_sizes.end());
      shape[place.axis] =
          place.outer * (timeline.is_bounded() ? timeline.total.most() : timeline.total(frames));
      if (infos[id].shape && *infos[id].shape != shape)
        fail("a value would be ", text_of(*infos[id].shape), ", where the stream has ", text_of(shape));
    }
  } catch (const Error& error) {
    fail("the model does not take a clip of ", frames, " frames: ", error.what());
  }
}

int64_t Conversion::delay() const {
  int64_t delay = 0;
  for (const std::optional<Place>& output : outputs) {
    if (!output || timelines[output->timeline].is_bounded()) continue;
    const auto& [ready, total] = timelines[output->timeline];
    const auto [period, start] = ready.repetition() | total.repetition();
    for (int64_t frames = start; frames < start + period; ++frames) {
      while (ready(frames + delay) < total(frames)) ++delay;
    }
  }
  return delay;
}

}  // namespace rondel::causal
