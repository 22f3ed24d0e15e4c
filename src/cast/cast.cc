// Casts between any two dtypes, built from the few that a back end has. Native types, those that C++ has,
// convert directly; any other goes through float32, a chunk at a time.
#include "rondel/cast.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/executor.h"
#include "base/fail.h"
#include "cast/cast_values.h"
#include "math/low_precision_floats.h"
#include "rondel/internal/dtype_info.h"

namespace rondel {
namespace {

constexpr int64_t kChunk = 4096;  // values
constexpr int64_t kValuesPerThread = 1 << 17;

// The dtype of each real number in an element: that of either half if the element is complex.
DType component_dtype(const DTypeInfo& info) {
  if (info.kind != DTypeKind::complex) return info.dtype;
  if (info.item_size == 4) return DType::float16;
  return info.item_size == 8 ? DType::float32 : DType::float64;
}

// How a dtype holds real numbers. A complex one holds two for each element.
struct Encoding {
  DTypeInfo info;
  Quantization quantization;
  DType number;

  explicit Encoding(const Tensor& tensor)
      : Encoding(tensor.dtype(), tensor.quantization().value_or(Quantization{})) {}
  explicit Encoding(DType dtype, Quantization meaning = {})
      : info(dtype_info(dtype)), quantization(meaning), number(component_dtype(info)) {}

  bool is_complex() const { return info.kind == DTypeKind::complex; }
  bool is_quantized() const { return info.is_quantized(); }
  bool is_native() const {
    return !is_quantized() && (dtype_info(number).kind != DTypeKind::floating || info.word_size() >= 4);
  }
  int bits() const { return 8 * info.word_size() / info.values_per_item; }
  int64_t bytes(int64_t numbers) const { return numbers * bits() / 8; }

  // Read and write the integer codes of a packed or quantised type. Packed codes must be written in order, as
  // writing the first of a byte clears the rest.
  int64_t code(const std::byte* bytes, int64_t i) const {
    if (bits() == 32) return reinterpret_cast<const int32_t*>(bytes)[i];
    if (info.dtype == DType::qint8) return reinterpret_cast<const int8_t*>(bytes)[i];
    return std::to_integer<int>(bytes[i * bits() / 8] >> (i * bits() % 8)) & ((1 << bits()) - 1);
  }

  void set_code(std::byte* bytes, int64_t i, int64_t value) const {
    if (bits() == 32)
      return static_cast<void>(reinterpret_cast<int32_t*>(bytes)[i] = static_cast<int32_t>(value));
    const int64_t shift = i * bits() % 8;
    std::byte& byte = bytes[i * bits() / 8];
    byte = (shift == 0 ? std::byte{0} : byte) | static_cast<std::byte>(value) << shift;
  }

  void to_float32(const Backend<float>& backend, const std::byte* from, int64_t count, float* to) const {
    if (is_quantized()) {
      const auto scale = static_cast<float>(quantization.scale);
      for (int64_t i = 0; i < count; ++i)
        to[i] = static_cast<float>(code(from, i) - quantization.zero_point) * scale;
    } else if (bits() == 4) {
      for (int64_t i = 0; i < count; ++i)
        to[i] = math::Float4::to_float32(static_cast<uint8_t>(code(from, i)));
    } else {
      backend.to_float32(number, from, count, to);
    }
  }

  // The unclamped code of `value`. PyTorch's three kernels on x86 add the zero point at different moments,
  // which decides the ties.
  float quantized(float value, float inverse_scale, float zero) const {
    if (bits() == 8) return std::nearbyint(std::fma(value, inverse_scale, zero));
    if (bits() == 32) return std::nearbyint(value * inverse_scale + zero);
    return std::nearbyint(value * inverse_scale) + zero;
  }

  void from_float32(const Backend<float>& backend, const float* from, int64_t count, std::byte* to) const {
    if (is_quantized()) {
      const float inverse = 1.0F / static_cast<float>(quantization.scale);
      const auto zero = static_cast<float>(quantization.zero_point);
      const auto least = static_cast<double>(info.least_code());
      const auto most = static_cast<double>(info.most_code());
      for (int64_t i = 0; i < count; ++i) {
        const double level = quantized(from[i], inverse, zero);
        set_code(to, i, static_cast<int64_t>(level < most ? std::max(level, least) : most));  // NaN is `most`
      }
    } else if (bits() == 4) {
      for (int64_t i = 0; i < count; ++i) set_code(to, i, math::Float4::from_float32(from[i]));
    } else {
      backend.from_float32(number, from, count, to);
    }
  }
};

struct Caster {
  const Backend<float>& backend;
  Encoding source;
  Encoding target;

  // Casts up to 2 * kChunk real numbers.
  void numbers(const std::byte* from, int64_t count, std::byte* to) const {
    if (source.number == target.number && !source.is_quantized())
      return static_cast<void>(std::memcpy(to, from, source.bytes(count)));
    if (source.is_native() && target.is_native())
      return backend.cast_native(source.number, from, count, target.number, to);
    if (source.number == DType::float32)
      return target.from_float32(backend, reinterpret_cast<const float*>(from), count, to);
    if (target.number == DType::float32)
      return source.to_float32(backend, from, count, reinterpret_cast<float*>(to));
    alignas(64) float floats[2 * kChunk];
    source.is_native() ? backend.cast_native(source.number, from, count, DType::float32, floats)
                       : source.to_float32(backend, from, count, floats);
    target.is_native() ? backend.cast_native(DType::float32, floats, count, target.number, to)
                       : target.from_float32(backend, floats, count, to);
  }

  // Casts up to kChunk values, each of which may be complex.
  void chunk(const std::byte* from, int64_t count, std::byte* to) const {
    if (source.is_complex() == target.is_complex())
      return numbers(from, source.is_complex() ? 2 * count : count, to);
    alignas(64) std::byte buffer[8 * kChunk];
    if (target.is_complex()) {
      const int64_t size = target.bytes(1);
      numbers(from, count, buffer);
      std::memset(to, 0, 2 * size * count);
      for (int64_t i = 0; i < count; ++i) std::memcpy(to + 2 * i * size, buffer + i * size, size);
    } else if (target.number == DType::bool_) {
      numbers(from, 2 * count, buffer);
      for (int64_t i = 0; i < count; ++i) to[i] = buffer[2 * i] | buffer[2 * i + 1];
    } else {
      const int64_t size = source.bytes(1);
      for (int64_t i = 0; i < count; ++i) std::memcpy(buffer + i * size, from + 2 * i * size, size);
      numbers(buffer, count, to);
    }
  }

  // Casts an interval of the values, which must begin at a multiple of kChunk.
  void interval(const std::byte* from, Interval values, std::byte* to) const {
    for (int64_t first = values.begin; first < values.end; first += kChunk) {
      chunk(from + first / source.info.values_per_item * source.info.item_size,
            std::min(kChunk, values.end - first),
            to + first / target.info.values_per_item * target.info.item_size);
    }
  }
};

Shape shape_after(const Tensor& tensor, const DTypeInfo& target) {
  const int source_values = dtype_info(tensor.dtype()).values_per_item;
  Shape shape = tensor.shape();
  if (source_values == target.values_per_item) return shape;
  if (shape.empty()) shape.push_back(1);
  const int64_t values = checked_multiply(shape.back(), source_values);
  if (values % target.values_per_item != 0) {
    fail("cast: the last axis has ", values, " values, ", target.name, " expects a multiple of ",
         target.values_per_item);
  }
  shape.back() = values / target.values_per_item;
  return shape;
}

}  // namespace

void cast_values(DType source, const std::byte* from, int64_t count, DType target, std::byte* to) {
  Caster{cpu_backend(), Encoding(source), Encoding(target)}.interval(from, {0, count}, to);
}

Tensor cast(const Tensor& tensor, DType dtype, std::optional<Quantization> quantization,
            const RunOptions& options) {
  if (!tensor.defined()) fail("cast: the tensor is missing");
  if (tensor.device().type == DeviceType::cuda)
    fail("cast: the tensor is on ", to_string(tensor.device()), ", expected cpu");
  const DTypeInfo& source = dtype_info(tensor.dtype());
  const DTypeInfo& target = dtype_info(dtype);
  if (source.is_quantized() && !tensor.quantization())
    fail("cast: the ", source.name, " tensor has no scale and zero point");
  if (target.is_quantized() && !quantization) fail("cast: ", target.name, " needs a scale and a zero point");
  Tensor result = Tensor::recycled(shape_after(tensor, target), dtype, tensor.device());
  if (quantization) result = result.with_quantization(*quantization);
  if (tensor.device() == kMeta) return result;

  const Tensor dense = tensor.contiguous();
  const std::shared_ptr<std::byte> held = dense.storage().hold();
  const std::byte* const from = dense.raw_data();
  std::byte* const to = result.raw_data();
  const int64_t count = dense.numel() * source.values_per_item;
  const Executor executor(kCpu, options, "");
  const Caster caster{executor.backend<float>(), Encoding(dense), Encoding(result)};
  executor.run(executor.threads_for(count / kValuesPerThread), [&](const WorkerContext& workers) {
    caster.interval(from, workers.share(count, kChunk), to);
  });
  return result;
}

}  // namespace rondel
