// Defaults and descriptions that the command, the C interface and Python need for their users' arguments.
#pragma once

#include "rondel/model.h"
#include "rondel/random.h"

namespace rondel {

// As parse_precision, where null stands for a precision that is inherited.
RONDEL_API std::optional<Precision> parse_optional_precision(const char* name);

// The dtype that a distribution is sampled in if the caller names none.
RONDEL_API DType natural_dtype(const Distribution& distribution);

// The dtype and shape of a port, as in: float32 [batch, 576]
RONDEL_API std::string type_of(const Port& port);

// The port's shape, with `open_size` for each size that is open. Empty if its rank is unknown.
RONDEL_API Shape shape_with(const Port& port, int64_t open_size);

// The value of a full-scale sample of audio in an int16 port.
inline constexpr float kInt16Scale = 32768;
// Turns samples from -1 to 1 into int16's whole numbers. Throws, with the input's name, for a louder one.
RONDEL_API void scale_to_int16(std::span<float> samples, std::string_view input);

// The files that held the external weights of an ONNX model, which no output may replace.
RONDEL_API std::vector<std::filesystem::path> external_files_of(const Model& model);

}  // namespace rondel
