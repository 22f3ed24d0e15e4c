// Stream's calls. Each takes the stream's turn, and passes on to its kind of StreamData.
#include "runtime/state_bytes.h"
#include "runtime/stream_data.h"

namespace rondel {

Stream::Stream(const Model& model, const StreamOptions& options) : data_(StreamData::make(model, options)) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

const std::vector<Port>& Stream::inputs() const { return data_->inputs; }
const std::vector<Port>& Stream::outputs() const { return data_->outputs; }
const std::vector<Port>& Stream::state_ports() const { return data_->state_ports; }
std::span<const TensorView> Stream::results() const { return data_->results; }

int64_t Stream::delay() const {
  const StreamData::Turn turn(*data_);
  return data_->delay();
}

std::vector<std::optional<int64_t>> Stream::time_axes() const {
  const StreamData::Turn turn(*data_);
  return data_->time_axes();
}

std::span<const TensorView> Stream::step(std::span<const TensorView> inputs) {
  const StreamData::Turn turn(*data_);
  data_->step(inputs);
  return data_->results;
}

std::span<const TensorView> Stream::flush() {
  const StreamData::Turn turn(*data_);
  const std::span<const TensorView> last = data_->flush();
  data_->reset();
  return last;
}

void Stream::reserve(const ByName<Shape>& largest) {
  const StreamData::Turn turn(*data_);
  data_->reserve(largest);
}

void Stream::reset() {
  const StreamData::Turn turn(*data_);
  data_->reset();
}

void Stream::reset(int64_t row) {
  const StreamData::Turn turn(*data_);
  data_->reset_row(row);
}

NamedTensors Stream::state() const {
  const StreamData::Turn turn(*data_);
  NamedTensors copies;
  for (const TensorView& view : data_->state_views()) {
    const std::string& name = data_->state_ports[copies.size()].name;
    copies[name] = view.clone();
  }
  if (data_->call_number != nullptr) copies[kCallName] = Tensor::borrow(data_->call_number, {}).clone();
  return copies;
}

void Stream::set_state(const NamedTensors& given) {
  const StreamData::Turn turn(*data_);
  NamedTensors state = given;
  std::optional<uint64_t> call_number;
  if (data_->call_number != nullptr && state.contains(kCallName)) {
    const Tensor number = state.extract(kCallName).mapped();
    if (!number.defined() || number.numel() != 1 || number.dtype() != DType::uint64)
      fail("the state ", excerpt(kCallName), " is not one uint64");
    Tensor::borrow(&call_number.emplace(), number.shape()).copy_from(number);
  }
  const std::span<const Port> ports =
      std::span(data_->state_ports).first(state.empty() ? 0 : data_->state_ports.size());
  for (const auto& [name, value] : state) {
    if (std::ranges::count(ports, name, &Port::name) == 0) fail("the stream has no state ", excerpt(name));
  }
  std::vector<Tensor> dense;
  std::vector<TensorView> views;
  dense.reserve(ports.size());
  for (const Port& port : ports) {
    if (!state.contains(port.name) || !state.at(port.name).defined())
      fail("the state ", excerpt(port.name), " is missing");
    const Tensor& value = state.at(port.name);
    dense.emplace_back(Tensor::empty(value.shape(), value.dtype())).copy_from(value);
    views.push_back(view_of(dense.back()));
  }
  state.empty() ? data_->reset() : data_->restore(views);
  if (call_number) *data_->call_number = *call_number;
}

size_t Stream::state_bytes() const {
  const StreamData::Turn turn(*data_);
  size_t nbytes = 2 * sizeof(int64_t) + data_->most_state_bytes();
  for (const TensorView& view : data_->state_views()) nbytes += (1 + view.shape.size()) * sizeof(int64_t);
  return nbytes;
}

// The number of the call, the number of tensors, and for each its rank, its shape and its values.
size_t Stream::save_state(std::span<std::byte> bytes) const {
  const StreamData::Turn turn(*data_);
  StateWriter out{bytes};
  const std::span<const TensorView> views = data_->state_views();
  out.put(data_->call_number == nullptr ? 0 : static_cast<int64_t>(*data_->call_number));
  out.put(std::ssize(views));
  for (const TensorView& view : views) {
    out.put(std::ssize(view.shape));
    for (const int64_t size : view.shape) out.put(size);
    out.put(view.data, view.nbytes());
  }
  return bytes.size() - out.room.size();
}

void Stream::load_state(std::span<const std::byte> bytes) {
  const StreamData::Turn turn(*data_);
  StateReader in{bytes};
  std::vector<TensorView>& views = data_->loaded_views;
  Shape& sizes = data_->loaded_sizes;
  views.clear();
  sizes.clear();
  const int64_t call_number = in.number();
  const int64_t count = in.number(0, std::ssize(data_->state_ports));
  if (count != 0 && count != std::ssize(data_->state_ports)) StateReader::refuse();
  for (const Port& port : std::span(data_->state_ports).first(count)) {
    const int64_t rank = in.number(0, kMaxRank);
    for (int64_t axis = 0; axis < rank; ++axis) sizes.push_back(in.number(0, INT64_MAX));
    TensorView& view = views.emplace_back(TensorView{nullptr, port.dtype, std::span(sizes).last(rank)});
    view.data = in.take(checked_multiply(view.numel(), item_size(view.dtype))).data();
  }
  count == 0 ? data_->reset() : data_->restore(views);
  if (data_->call_number != nullptr) *data_->call_number = call_number;
}

}  // namespace rondel
