// Usage: run_through_c MODEL INPUTS. Runs a model through the C interface on the tensors of a safetensors
// file, and writes the bytes of its outputs. For the Python tests.
#include <cstdio>

#include "rondel/model.h"
#include "rondel/rondel.h"

int main(int /*count*/, char** words) {
  const rondel::NamedTensors given = rondel::load_safetensors(words[2]).tensors;
  rondel_model* model = nullptr;
  const rondel_port* ports = nullptr;
  size_t count = 0;
  if (rondel_model_load(words[1], 1, &model) != RONDEL_OK ||
      rondel_model_inputs(model, &ports, &count) != RONDEL_OK)
    return 1;
  std::vector<rondel_tensor> inputs;
  for (const rondel_port& port : std::span(ports, count)) {
    const rondel::Tensor& tensor = given.at(port.name);
    inputs.push_back({tensor.raw_data(), port.dtype, port.rank, tensor.shape().data()});
  }
  rondel_results* results = nullptr;
  const rondel_tensor* outputs = nullptr;
  if (rondel_model_run(model, inputs.data(), count, &results) != RONDEL_OK ||
      rondel_results_get(results, &outputs, &count) != RONDEL_OK)
    return 1;
  for (const rondel_tensor& output : std::span(outputs, count))
    std::fwrite(output.data, sizeof(float),
                rondel::TensorView{.shape = {output.shape, static_cast<size_t>(output.rank)}}.numel(),
                stdout);
  rondel_results_free(results);
  rondel_model_free(model);
}
