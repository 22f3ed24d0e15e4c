#include "io/onnx/tensors.h"

#include <algorithm>
#include <charconv>

#include "io/files.h"
#include "io/onnx/fields.h"
#include "rondel/cast.h"
#include "rondel/internal/dtype_info.h"
#include "rondel/internal/text.h"
#include "system/files.h"

namespace rondel::onnx {
namespace {

int64_t whole_number(std::string_view name, std::string_view text) {
  int64_t value = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (value < 0 || end != text.data() + text.size())
    fail("its external ", name, " is ", excerpt(text), ", expected a whole number");
  return value;
}

// Reads a tensor whose values are in a repeated field of numbers, rather than in raw bytes.
template <class T>
Tensor listed(Message tensor, uint32_t field, const Tensor& layout) {
  const std::vector<T> values = tensor.numbers<T>(field);
  if (std::ssize(values) != layout.numel())
    fail("it has ", values.size(), " values, and the shape ", bracketed(layout.shape()));
  // Half-precision floats are listed as their bits.
  const bool is_bits =
      dtype_info(layout.dtype()).kind == DTypeKind::floating && item_size(layout.dtype()) == 2;
  return cast(Tensor::borrow(values.data(), layout.shape()), is_bits ? DType::uint16 : layout.dtype(), {},
              {.threads = 1})
      .view(layout.dtype());
}

}  // namespace

DType dtype_of_code(int64_t code) {
  constexpr std::string_view names[] = {"",       "float32", "uint8", "int8", "uint16",  "int16",
                                        "int32",  "int64",   "",      "bool", "float16", "float64",
                                        "uint32", "uint64",  "",      "",     "bfloat16"};
  if (code < 0 || code >= std::ssize(names) || names[code].empty())
    fail("ONNX's element type ", code, code == 8 ? " (string)" : "",
         " is not supported; bool, integers and floats of 16 bits or more are");
  return parse_dtype(names[code]);
}

Port read_port(Message info) {
  Port port{std::string(info.text(port_field::kName))};
  const Message type = info.message(port_field::kType);
  if (type.bytes.empty()) return port;
  try {
    if (!type.has(port_field::kTensorType))
      fail("it is a sequence, a map or an optional, and only tensors are supported");
    const Message tensor = type.message(port_field::kTensorType);
    if (const int64_t code = tensor.integer(port_field::kElementType); code != 0)
      port.dtype = dtype_of_code(code);
    if (!tensor.has(port_field::kShape)) return port;
    port.shape.emplace();
    for (const Message dim : tensor.message(port_field::kShape).messages(port_field::kDims)) {
      const std::string_view name = dim.text(port_field::kDimName);
      const bool is_number = dim.has(port_field::kDimValue) && dim.integer(port_field::kDimValue) >= 0;
      port.shape->push_back(is_number ? SymbolicSize(dim.integer(port_field::kDimValue))
                                      : std::string(name == "?" ? "" : name));
    }
    return port;
  } catch (const Error& error) {
    fail(excerpt(port.name), ": ", error.what());
  }
}

void TensorReader::charge(int64_t nbytes) {
  if ((charged_ = checked_add(charged_, nbytes)) > limit_)
    fail("the model is larger than the memory limit of ", limit_, " bytes");
}

std::vector<std::filesystem::path> TensorReader::external_files() const {
  std::vector<std::filesystem::path> files;
  for (const auto& [place, bytes] : shared_) {
    if (files.empty() || files.back() != std::get<0>(place)) files.push_back(std::get<0>(place));
  }
  return files;
}

Storage TensorReader::external_bytes(Message tensor, int64_t nbytes) {
  namespace fs = std::filesystem;
  std::string_view location;
  int64_t offset = 0;
  for (const Message entry : tensor.messages(tensor_field::kExternal)) {
    const std::string_view key = entry.text(entry_field::kKey);
    const std::string_view value = entry.text(entry_field::kValue);
    if (key == "location") location = value;
    if (key == "offset") offset = whole_number(key, value);
    if (key == "length" && whole_number(key, value) != nbytes)
      fail("its external length is ", value, ", expected ", nbytes);
  }
  if (!model_) fail("its data is in ", excerpt(location), ", so the model must be loaded from its path");
  // Links are followed. In a download cache the model is a link too, and the data lies beside its target.
  std::error_code error;
  const fs::path path = fs::canonical(model_->parent_path() / path_named(location), error);
  if (error || location.find('\0') != std::string_view::npos)
    fail("its data is in ", excerpt(location), ", which cannot be opened: ", error.message());
  const auto is_beneath = [&](const fs::path& folder) {
    return std::ranges::mismatch(folder, path).in1 == folder.end();
  };
  if (fs::path(location).is_absolute() ||
      !(is_beneath(fs::canonical(model_->parent_path())) || is_beneath(fs::canonical(*model_).parent_path())))
    fail("its data is in ", excerpt(location), ", expected a relative path beneath the model's folder");
  Storage& bytes = shared_[{path, offset, nbytes}];
  if (bytes.identity() != nullptr) return bytes;
  const system::File file = system::File::open(path, false);
  if (offset > file.size() || nbytes > file.size() - offset)
    fail(excerpt(location), " is cut short: it has ", file.size(), " bytes, and ", nbytes,
         " are needed from byte ", offset);
  charge(nbytes);
  bytes = Storage(nbytes);
  file.read(bytes.data(), nbytes, offset);
  return bytes;
}

Tensor TensorReader::read(Message tensor) {
  using namespace tensor_field;
  try {
    const Tensor layout =
        Tensor::empty(tensor.numbers<int64_t>(kDims), dtype_of_code(tensor.integer(kType)), kMeta);
    const DType dtype = layout.dtype();
    if (tensor.integer(kLocation) == 1)
      return {external_bytes(tensor, layout.nbytes()), layout.shape(), dtype};
    charge(std::min<int64_t>(layout.nbytes(), int64_t{8} * std::ssize(tensor.bytes)));
    if (const std::string_view raw = tensor.text(kRaw); !raw.empty()) {
      if (std::ssize(raw) != layout.nbytes())
        fail("it has ", raw.size(), " bytes, and ", to_string(dtype), " ", bracketed(layout.shape()),
             " needs ", layout.nbytes());
      return {piece_of(raw), layout.shape(), dtype};
    }
    if (dtype == DType::float32) return listed<float>(tensor, kFloats, layout);
    if (dtype == DType::float64) return listed<double>(tensor, kDoubles, layout);
    if (dtype == DType::int64) return listed<int64_t>(tensor, kInt64s, layout);
    if (dtype == DType::uint32 || dtype == DType::uint64) return listed<int64_t>(tensor, kUint64s, layout);
    return listed<int64_t>(tensor, kInt32s, layout);
  } catch (const Error& error) {
    fail("tensor ", excerpt(tensor.text(kName)), ": ", error.what());
  }
}

}  // namespace rondel::onnx
