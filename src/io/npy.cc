// NumPy's format, versions 1 to 3: a magic string, a version, a length, a Python dict, and then the values.
#include <algorithm>
#include <charconv>
#include <optional>

#include "base/interval.h"
#include "io/files.h"
#include "rondel/internal/dtype_info.h"
#include "rondel/internal/file_bytes.h"

namespace rondel {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint64_t kMaxNpyHeader = 1 << 20;

// Reads the Python literals that a header has.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  [[noreturn]] void fail_for(std::string_view expected) const {
    fail("the header has ", excerpt(rest_.substr(0, 20)), ", expected ", expected);
  }

  void expect(std::string_view token) {
    if (!take(token)) fail_for(excerpt(token));
  }

  void expect_end() {
    if (take("") && !rest_.empty()) fail_for("its end");
  }

  std::string_view string() {
    char quote = '\'';
    if (!take("'")) quote = take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) fail_for("a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  bool boolean() {
    if (take("True")) return true;
    if (!take("False")) fail_for("True or False");
    return false;
  }

  int64_t size() {
    take("");
    int64_t value = -1;
    const std::from_chars_result result = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (value < 0) fail_for("a size from 0 to 2^63 - 1");
    rest_.remove_prefix(result.ptr - rest_.data());
    take("L");  // Python 2
    return value;
  }

  // Reads a list between `open` and `close`, and calls item() to read each item. A comma may follow the last.
  template <class Item>
  void items(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

 private:
  std::string_view rest_;
};

struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

Header parse_header(std::string_view text) {
  Header header;
  Cursor cursor(text);
  cursor.items("{", "}", [&] {
    const std::string_view key = cursor.string();
    cursor.expect(":");
    if (key == "descr" && !header.descr) {
      if (cursor.take("[")) fail("the dtype is a structure, expected numbers");
      header.descr = cursor.string();
    } else if (key == "fortran_order" && !header.fortran_order) {
      header.fortran_order = cursor.boolean();
    } else if (key == "shape" && !header.shape) {
      Shape& shape = header.shape.emplace();
      cursor.items("(", ")", [&] { shape.push_back(cursor.size()); });
    } else {
      fail("the header has the key ", excerpt(key), ", expected descr, fortran_order and shape, once each");
    }
  });
  cursor.expect_end();
  if (!header.descr) fail("the header lacks descr");
  if (!header.shape) fail("the header lacks shape");
  if (!header.fortran_order) fail("the header lacks fortran_order");
  return header;
}

std::string code_of(const DTypeInfo& info) { return info.numpy_kind + std::to_string(info.item_size); }

DType dtype_from(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const DTypeInfo& info : dtype_infos()) {
    if (info.numpy_kind != '\0' && code == code_of(info)) return info.dtype;
  }
  fail("the dtype is ", excerpt(descr), code.starts_with('O') ? ", which is pickled objects" : "",
       ", expected bool, an integer, or a real or complex float of up to 64 bits");
}

}  // namespace

Tensor parse_npy(const Storage& bytes) {
  if (format_of(bytes) != FileFormat::npy) {
    fail_as_other_format(bytes, ".npy", "it does not start as one");
  }
  const uint64_t version = read_little_endian(bytes, 6, 2, "the version");
  if (version < 1 || version > 3)
    fail("the version is ", version % 256, ".", version / 256, ", expected 1.0, 2.0 or 3.0");
  const int length_size = version == 1 ? 2 : 4;
  const uint64_t length = read_little_endian(bytes, 8, length_size, "the header's length");
  if (length > kMaxNpyHeader) fail("the header has ", length, " bytes, the limit is ", kMaxNpyHeader);
  const std::string text = copy_text(bytes, 8 + length_size, length, "the header");
  const Header header = parse_header(text);

  const DType dtype = dtype_from(*header.descr);
  const Shape& shape = *header.shape;
  const Tensor layout =
      Tensor::empty(*header.fortran_order ? Shape(shape.rbegin(), shape.rend()) : shape, dtype, kMeta);
  Storage data = bytes.slice(8 + length_size + std::ssize(text), bytes.nbytes());
  if (data.nbytes() != layout.nbytes()) {
    fail(data.nbytes() < layout.nbytes() ? "the file is cut short: " : "", to_string(dtype), " of shape ",
         bracketed(shape), " has ", layout.nbytes(), " bytes, but ", data.nbytes(), " follow the header");
  }
  if (header.descr->starts_with('>')) {
    data = data.clone();
    data.byteswap(dtype);
  }
  Shape strides = layout.strides();
  if (*header.fortran_order) std::ranges::reverse(strides);
  return {aligned_for(dtype, data), shape, dtype, strides};
}

Pieces npy_pieces(const Tensor& tensor) {
  if (!tensor.defined()) fail("the tensor to save is missing");
  const DTypeInfo& info = dtype_info(tensor.dtype());
  if (info.numpy_kind == '\0') fail("a .npy file cannot hold ", info.name, "; cast it, or use safetensors");
  std::string header = std::string("{'descr': '") + (info.item_size == 1 ? '|' : '<') + code_of(info) +
                       "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : tensor.shape()) header += std::to_string(size) + ", ";
  header += "), }";
  // The header is padded with spaces and a newline, so that the values start at a multiple of 64 bytes.
  constexpr int64_t before = 10;
  header.resize(round_up(before + std::ssize(header) + 1, 64) - before, ' ');
  header.back() = '\n';
  return {piece_of(std::string(kMagic) + little_endian(1, 2) + little_endian(header.size(), 2) + header),
          piece_of(tensor)};
}

Tensor load_npy(const std::filesystem::path& path, const LoadOptions& options) {
  return load_with(parse_npy, path, options);
}

Storage npy_bytes(const Tensor& tensor) { return joined_pieces(npy_pieces(tensor)); }

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  save_pieces(path, npy_pieces(tensor));
}

}  // namespace rondel
