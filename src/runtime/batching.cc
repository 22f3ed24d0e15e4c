#include "runtime/batching.h"

#include <deque>

#include "causal/open_batch.h"

namespace rondel {
namespace {

constexpr int64_t kMostChoices = 64;
constexpr int64_t kMostSettingBytes = 512;

// Fills in the axes, if batching along `axes` changes no result.
bool try_axes(const StreamData& stream, plan::Axes axes, bool prefers_last, Batching& batching) {
  const graph::Dim batch = causal::batch_size();
  graph::ValueInfos inputs;
  std::deque<Tensor> constants;
  for (const TensorView& view : stream.arguments) {
    const int64_t axis = axes[inputs.size()];
    graph::ValueInfo& info =
        inputs.emplace_back(graph::ValueInfo{graph::Dims(view.shape.begin(), view.shape.end()), view.dtype});
    if (axis == StreamData::kSameForAll && view.nbytes() <= kMostSettingBytes)
      info.constant = &constants.emplace_back(view.clone());
    if (axis < 0) continue;
    if (view.shape[axis] == 0 || view.shape[axis] % batching.rows != 0) return false;
    info.followed = {axis, batch, view.shape[axis] / batching.rows};
    (*info.shape)[axis] = batch * info.followed->factor;
  }
  if (std::ranges::none_of(inputs, [](const graph::ValueInfo& info) { return info.followed.has_value(); }))
    return false;
  std::optional<causal::OpenBatch> opened =
      causal::open_batch(stream.graph->network, inputs, batching.rows, prefers_last);
  if (!opened) return false;
  const auto axis_of = [&](graph::ValueId id) {
    const graph::ValueInfo& value = opened->values[id];
    const std::optional<graph::AxisPlace>& place = value.followed;
    return value.is_mixed || !place || (*value.shape)[place->axis] != batch * place->factor ? -1
                                                                                            : place->axis;
  };

  plan::Axes output_axes;
  for (const graph::ValueId id : opened->network.graph.outputs) output_axes.push_back(axis_of(id));
  if (std::ranges::count(output_axes, -1) > 0) return false;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (stream.appended_to(i) == graph::kAbsent) continue;
    const int64_t axis = axis_of(stream.appended_to(i));
    if (axis < 0 || (axes[i] >= 0 && axes[i] != axis)) return false;
    (*opened->network.inputs[i].shape)[axes[i] = axis] = "";
  }
  if (opened->is_rewritten)
    batching.opened =
        ModelData::make(std::move(opened->network), stream.graph->options, stream.graph->packed);
  batching.input_axes = std::move(axes);
  batching.output_axes = std::move(output_axes);
  return true;
}

void find_axes(const StreamData& stream, Batching& batching) {
  if (std::ranges::any_of(batching.candidates, &plan::Axes::empty)) return;
  for (int64_t choice = 0; choice < kMostChoices; ++choice) {
    plan::Axes axes;
    int64_t digits = choice;
    for (const plan::Axes& each : batching.candidates)
      axes.push_back(each[std::exchange(digits, digits / std::ssize(each)) % std::ssize(each)]);
    if (digits > 1) break;
    try {
      if (try_axes(stream, axes, digits == 1, batching)) return;
    } catch (const Error&) {
      // The model does not run at those sizes.
    }
  }
}

}  // namespace

std::vector<plan::Axes> StreamData::batch_candidates(int64_t rows) const {
  std::vector<plan::Axes> choices;
  for (const Port& port : model.inputs()) {
    const std::span<const int64_t> shape = arguments[choices.size()].shape;
    plan::Axes& axes = choices.emplace_back(plan::first_axes(std::ssize(shape)));
    if (streaming.time.contains(port.name)) std::erase(axes, streaming.time.at(port.name));
    const auto is_open = [&](int64_t axis) { return !port.shape || (*port.shape)[axis].index() == 1; };
    // The open axes come first. A file may also have been exported at its batch size.
    std::erase_if(
        axes, [&](int64_t axis) { return is_open(axis) ? shape[axis] % rows != 0 : shape[axis] != rows; });
    std::stable_partition(axes.begin(), axes.end(), is_open);
    if (streaming.batch_axes.contains(port.name)) axes = {streaming.batch_axes.at(port.name)};
    if (streaming.fixed.contains(port.name)) axes = {kSameForAll};
  }
  return choices;
}

bool StreamData::is_batched_as(const std::vector<Shape>& shapes) const {
  return std::ranges::equal(shapes, arguments, std::ranges::equal, {}, &TensorView::shape);
}

std::shared_ptr<const Batching> batching_of(const StreamData& stream, int64_t rows) {
  Batching wanted{rows, {}, stream.batch_candidates(rows), {}};
  for (const TensorView& view : stream.arguments)
    wanted.shapes.emplace_back(view.shape.begin(), view.shape.end());
  for (const auto& [name, value] : stream.streaming.fixed) {
    if (value.nbytes() <= kMostSettingBytes && name != kSeedInput)
      wanted.settings.insert(wanted.settings.end(), value.raw_data(), value.raw_data() + value.nbytes());
  }
  return stream.graph->batchings.find(
      [&](const Batching& each) {
        return each.rows == rows && stream.is_batched_as(each.shapes) &&
               each.candidates == wanted.candidates && each.settings == wanted.settings;
      },
      [&] {
        find_axes(stream, wanted);
        return std::make_shared<const Batching>(std::move(wanted));
      });
}

const Batching& rows_of(StreamData& stream, int64_t row) {
  std::shared_ptr<const Batching>& found = stream.own_rows;
  if (found == nullptr || !stream.is_batched_as(found->shapes)) {
    found = nullptr;
    // The batch is as large as an axis of the first input.
    for (const int64_t rows : stream.inputs.empty() ? std::span<const int64_t>()
                                                    : stream.arguments[stream.input_places[0]].shape) {
      const std::shared_ptr<const Batching> batching = rows > 1 ? batching_of(stream, rows) : nullptr;
      if (batching == nullptr || batching->output_axes.empty()) continue;
      if (found != nullptr && found->input_axes != batching->input_axes) {
        found = nullptr;
        fail("reset: several axes could be the batch; name it in batch_axes=");
      }
      if (found == nullptr || rows > found->rows) found = batching;
    }
    if (found == nullptr) found = batching_of(stream, 1);
  }
  if (found->output_axes.empty()) fail("reset: the model has no batch axis, whose rows it keeps apart");
  if (row < 0 || row >= found->rows) fail("reset: the row is ", row, ", expected 0 to ", found->rows - 1);
  return *found;
}

void copy_row(const std::byte* from, const TensorView& to, int64_t axis, int64_t row, int64_t rows) {
  const int64_t run = plan::product_of(to.shape.subspan(axis)) / rows * item_size(to.dtype);
  auto* const data = static_cast<std::byte*>(const_cast<void*>(to.data));
  for (int64_t first = row * run; first < to.nbytes(); first += rows * run)
    from == nullptr ? void(std::fill_n(data + first, run, std::byte{0}))
                    : void(std::copy_n(from + first, run, data + first));
}

}  // namespace rondel
