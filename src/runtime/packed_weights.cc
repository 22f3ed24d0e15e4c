#include "runtime/packed_weights.h"

#include "rondel/internal/arguments.h"
#include "runtime/stream_data.h"

namespace rondel {
namespace {

constexpr int64_t kLargestOpenSize = 1024;

// Plans the model with `open_size` for each size that is open, which packs its weights into a new cache.
NamedTensors packed_at(const ModelData& original, int64_t open_size) {
  const auto cache = std::make_shared<plan::WeightCache>();
  graph::Network network = original.network;
  // Only a plan is wanted, so it does not matter what is carried.
  network.streaming.independent = network.streaming.time.empty();
  const auto data = StreamData::make(ModelData::make(std::move(network), original.options, cache), {});
  StreamData& stream = *data;

  std::vector<Shape> shapes(stream.inputs.size());
  std::vector<TensorView> frame;
  for (const Port& port : stream.inputs) {
    Shape& shape = shapes[frame.size()] = shape_with(port, open_size);
    frame.push_back({nullptr, port.dtype, shape});
  }
  stream.prepare(frame);
  if (!stream.is_planned) fail("it cannot be planned without the values of its inputs");
  return cache->packed();
}

}  // namespace

NamedTensors packed_weights(const Model& model) {
  std::string first_error;
  // A convolution may need more than one position.
  for (int64_t open_size = 1; open_size <= kLargestOpenSize; open_size *= 2) {
    try {
      return packed_at(ModelData::of(model), open_size);
    } catch (const Error& error) {
      if (first_error.empty()) first_error = error.what();
    }
  }
  fail("pack: the sizes of the inputs are needed; record them with shapes= (--shape). With 1 for each: ",
       first_error);
}

}  // namespace rondel
