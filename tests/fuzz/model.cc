// The input is the JSON of a .rondel file, which is given any weights that it names.
#include "models.h"
#include "rondel/internal/file_bytes.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace rondel;
  const std::string json(data, size);
  TensorFile file{{{"model", {piece_of(json), {std::ssize(json)}, DType::uint8}}},
                  {{"format", "rondel"}, {"version", "1"}}};
  for (int i = 0; i < 32; ++i) {
    const std::string name = std::string("weight.").append(std::to_string(i));
    if (json.find(name + "\":") != std::string::npos) file.tensors[name] = Tensor::zeros({512});
  }
  return testing::fuzz_model(safetensors_bytes(file));
}
