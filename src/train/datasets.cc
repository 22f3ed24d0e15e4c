#include <algorithm>

#include "base/fail.h"
#include "base/interval.h"
#include "rondel/train.h"

namespace rondel::train {
namespace {

// Batches of uneven sequences are padded to a multiple of this many steps, so that a trainer meets few sizes.
// It allocates only at a size that is new to it.
constexpr int64_t kStepGrain = 8;

int64_t rows_in(const Tensor& tensor, const char* name) {
  if (tensor.shape().empty() || tensor.device() != kCpu)
    fail(name, " is missing, has no axes, or is not on the cpu");
  return tensor.shape()[0];
}

// A view of the tensor from row `first`. Its first axis is replaced by axes of the sizes in `leading`, whose
// strides, in rows, are `steps`.
Tensor rows_from(const Tensor& tensor, int64_t first, Shape leading, Shape steps) {
  const Shape strides = tensor.strides();
  for (int64_t& step : steps) step *= strides[0];
  leading.insert(leading.end(), tensor.shape().begin() + 1, tensor.shape().end());
  steps.insert(steps.end(), strides.begin() + 1, strides.end());
  return {tensor.storage(), leading, tensor.dtype(), steps, tensor.offset() + first * strides[0]};
}

void check_places(std::span<const int64_t> places, int64_t size) {
  for (const int64_t place : places) {
    if (place < 0 || place >= size) fail("example ", place, " is not among the ", size);
  }
  if (places.empty()) fail("a batch needs an example");
}

// With `steps`, each item is padded with zeros to that many rows.
Tensor stacked(const std::vector<Tensor>& items, std::span<const int64_t> places,
               std::optional<int64_t> steps) {
  Shape shape = items[0].shape();
  if (steps) shape[0] = *steps;
  shape.insert(shape.begin(), std::ssize(places));
  Tensor all = Tensor::zeros(shape, items[0].dtype());
  const int64_t each = all.nbytes() / shape[0];
  for (int64_t i = 0; i < shape[0]; ++i)
    std::copy_n(items[places[i]].raw_data(), items[places[i]].nbytes(), all.raw_data() + i * each);
  return all;
}

void check_alike(std::vector<Tensor>& items, const char* name, bool are_sequences) {
  for (Tensor& item : items) {
    const auto rest = [&](const Tensor& each) {
      return std::span(each.shape()).subspan(are_sequences ? 1 : 0);
    };
    if (!item.defined() || item.dtype() != items[0].dtype() ||
        !std::ranges::equal(rest(item), rest(items[0]))) {
      fail(name, "[", &item - items.data(), "] is ", to_string(item.dtype()), " ", bracketed(item.shape()),
           ", and ", name, "[0] is ", to_string(items[0].dtype()), " ", bracketed(items[0].shape()));
    }
    item = item.to(kCpu).contiguous();
  }
}

}  // namespace

Dataset rows_of(const Batch& all) {
  constexpr std::pair<Tensor Batch::*, const char*> fields[] = {{&Batch::x, "x"},
                                                                {&Batch::y, "y"},
                                                                {&Batch::lengths, "lengths"},
                                                                {&Batch::mask, "mask"},
                                                                {&Batch::resets, "resets"}};
  const int64_t size = rows_in(all.x, "x");
  for (const auto& [field, name] : fields) {
    if ((all.*field).defined() && rows_in(all.*field, name) != size)
      fail(name, " has ", rows_in(all.*field, name), " rows, and x has ", size);
  }
  return {size, [=](std::span<const int64_t> places) {
            check_places(places, size);
            Batch batch;
            for (const auto& [field, name] : fields) {
              const Tensor& whole = all.*field;
              if (!whole.defined()) continue;
              Shape shape = whole.shape();
              shape[0] = std::ssize(places);
              const Tensor& part = batch.*field = Tensor::empty(shape, whole.dtype());
              for (int64_t i = 0; i < shape[0]; ++i)
                rows_from(part, i, {}, {}).copy_from(rows_from(whole, places[i], {}, {}));
            }
            return batch;
          }};
}

Dataset ragged(std::vector<Tensor> x, std::vector<Tensor> y) {
  if (x.size() != y.size()) fail("there are ", x.size(), " sequences, and ", y.size(), " targets");
  bool by_step = true;
  bool is_even = true;
  for (size_t i = 0; i < x.size(); ++i) {
    is_even = rows_in(x[i], "a sequence") == x[0].shape()[0] && is_even;
    by_step = by_step && !y[i].shape().empty() && y[i].shape()[0] == x[i].shape()[0];
  }
  check_alike(x, "x", true);
  check_alike(y, "y", by_step);
  const auto size = std::ssize(x);
  return {size, [=, x = std::move(x), y = std::move(y)](std::span<const int64_t> places) {
            check_places(places, size);
            const Tensor lengths = Tensor::empty({std::ssize(places)}, DType::int64);
            std::ranges::transform(places, lengths.data<int64_t>(),
                                   [&](int64_t place) { return x[place].shape()[0]; });
            const int64_t steps = round_up(std::max<int64_t>(std::ranges::max(lengths.values<int64_t>()), 1),
                                           is_even ? 1 : kStepGrain);
            return Batch{stacked(x, places, steps),
                         stacked(y, places, by_step ? std::optional(steps) : std::nullopt), lengths};
          }};
}

Dataset pieces_of(const Tensor& x, const Tensor& y, int64_t batch_size, int64_t steps) {
  if (batch_size < 1 || steps < 1)
    fail("batch_size is ", batch_size, " and steps is ", steps, ", expected 1 or more");
  if (rows_in(x, "x") != rows_in(y, "y")) fail("y has ", y.shape()[0], " steps, and x has ", x.shape()[0]);
  const int64_t count = x.shape()[0] / batch_size / steps;
  if (count == 0)
    fail("x has ", x.shape()[0], " steps, too few for one batch of ", batch_size, " by ", steps);
  const auto take = [=](std::span<const int64_t> places) {
    check_places(places, count);
    const auto piece = [&](const Tensor& whole) {
      return rows_from(whole, places[0] * steps, {batch_size, steps}, {count * steps, 1}).clone();
    };
    return Batch{piece(x), piece(y)};
  };
  return {count, take, true};
}

}  // namespace rondel::train
