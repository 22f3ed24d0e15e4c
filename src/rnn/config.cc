#include "rnn/config.h"

#include <string>

#include "backend/precision.h"

namespace rondel {
namespace {

void check_range(const RnnConfig& config, std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) fail_in(config, name, " is ", value, ", expected ", least, " to ", most);
}

void check_probability(const RnnConfig& config, std::string_view name, double p) {
  if (!(p >= 0.0 && p <= 1.0)) fail_in(config, name, " is ", p, ", expected 0 to 1");
}

// Calls visit(kind, unit, shape) for each weight. Names are left unbuilt: most callers, which
// run on every call of a layer, need them only for an error.
template <class Visitor>
void for_each_weight(const RnnConfig& config, const Visitor& visit) {
  for (int64_t unit = 0; unit < unit_count(config); ++unit) {
    for_each_weight(layer_shape(config, unit / config.directions()), LayerWeights<float>{},
                    [&](const char* kind, float* /*none*/, int64_t rows, int64_t columns) {
                      visit(kind, unit, columns == 0 ? Shape{rows} : Shape{rows, columns});
                    });
  }
}

std::string weight_name(const RnnConfig& config, std::string_view kind, int64_t unit) {
  return std::string(kind) + "_l" + std::to_string(unit / config.directions()) +
         (unit % config.directions() == 1 ? "_reverse" : "");
}

bool fits(const Tensor& tensor, const Shape& shape, Place place) {
  return !tensor.defined() || (Place{tensor.dtype(), tensor.device()} == place && tensor.shape() == shape &&
                               tensor.is_contiguous());
}

}  // namespace

void validate(const RnnConfig& config) {
  to_string(config.mode);
  check_range(config, "input_size", config.input_size, 1, kMaxRnnWidth);
  check_range(config, "hidden_size", config.hidden_size, 1, kMaxRnnWidth);
  check_range(config, "num_layers", config.num_layers, 1, kMaxRnnLayers);
  // A projection changes the size of h, so the cell must keep its memory in c and not read h by unit.
  const math::CellTraits& cell = traits_of(config.mode);
  if (config.proj_size != 0 && (!cell.has_c || cell.reads_h)) {
    fail_in(config, "proj_size is ", config.proj_size, ", expected 0: only an LSTM has a projection");
  }
  check_range(config, "proj_size", config.proj_size, 0, config.hidden_size - 1);
  check_probability(config, "dropout", config.dropout);
  check_probability(config, "recurrent_dropout", config.recurrent_dropout);
}

void check_tensor(const RnnConfig& config, std::string_view name, const Tensor& tensor, const Shape& shape,
                  Place place) {
  if (fits(tensor, shape, place)) return;
  if (tensor.dtype() != place.dtype) {
    fail_in(config, name, " has dtype ", to_string(tensor.dtype()), ", expected ", to_string(place.dtype));
  }
  if (tensor.device() != place.device) {
    fail_in(config, name, " is on ", to_string(tensor.device()), ", expected ", to_string(place.device));
  }
  if (tensor.shape() == shape) {
    fail_in(config, name, " has strides ", bracketed(tensor.strides()), ", expected it contiguous");
  }
  fail_in(config, name, " has shape ", bracketed(tensor.shape()), ", expected ", bracketed(shape));
}

void check_range(const LayerShape& shape, const LayerWeights<const float>& weights) {
  for_each_weight(shape, weights, [&](const char* name, const float* values, int64_t rows, int64_t columns) {
    check_range(precision_for(shape.precision, columns, rows * columns), {values, values + rows * columns},
                name);
  });
}

void check_weights(const RnnConfig& config, std::span<const Tensor> tensors, Place place,
                   std::string_view suffix) {
  int64_t count = 0;
  for_each_weight(layer_shape(config, 0), LayerWeights<float>{},
                  [&](auto&&...) { count += unit_count(config); });
  if (std::ssize(tensors) != count)
    fail_in(config, "weights", suffix, " has ", tensors.size(), " tensors, expected ", count);
  auto tensor = tensors.begin();
  for_each_weight(config, [&](std::string_view kind, int64_t unit, const Shape& shape) {
    if (!fits(*tensor, shape, place)) {
      check_tensor(config, weight_name(config, kind, unit).append(suffix), *tensor, shape, place);
    }
    ++tensor;
  });
}

std::vector<RnnWeightInfo> weight_infos(const RnnConfig& config) {
  validate(config);
  std::vector<RnnWeightInfo> infos;
  for_each_weight(config, [&](std::string_view kind, int64_t unit, const Shape& shape) {
    infos.push_back({weight_name(config, kind, unit), shape});
  });
  return infos;
}

int64_t tape_width(const RnnConfig& config) {
  validate(config);
  return unit_count(config) * layer_shape(config, 0).tape_width() +
         (config.num_layers - 1) * config.output_size();
}

}  // namespace rondel
