// The safetensors format: a length, a JSON header, and then the tensors' bytes with no gaps between them.
// For a packed dtype, the file's shapes count values, whereas a Tensor's shape counts bytes.
#include <algorithm>

#include "base/interval.h"
#include "io/files.h"
#include "io/json.h"
#include "rondel/internal/dtype_info.h"
#include "rondel/internal/file_bytes.h"
#include "tensor/block.h"

namespace rondel {
namespace {

constexpr uint64_t kMaxHeader = 100'000'000;  // the format's own limit
constexpr std::string_view kMetadata = "__metadata__";

struct Entry {
  const std::string* name;
  Tensor layout;  // on meta
  Interval bytes;
};

Shape sizes_in(const Json& entry, std::string_view key) {
  const Json* const found = entry.find(key);
  const auto* const items = found == nullptr ? nullptr : found->as<Json::Array>();
  if (items == nullptr) fail(key, " is missing, or not a list");
  Shape sizes;
  for (const Json& item : *items) {
    const auto* const size = item.as<int64_t>();
    if (size == nullptr || *size < 0)
      fail(key, "[", sizes.size(), "] is not a whole number from 0 to 2^63 - 1");
    sizes.push_back(*size);
  }
  return sizes;
}

const DTypeInfo& dtype_in(const Json& entry) {
  const Json* const found = entry.find("dtype");
  const auto* const name = found == nullptr ? nullptr : found->as<std::string>();
  if (name == nullptr) fail("dtype is missing, or not a string");
  for (const DTypeInfo& info : dtype_infos()) {
    if (!name->empty() && info.safetensors_name == *name) return info;
  }
  fail("dtype ", excerpt(*name), " is not one that Rondel has");
}

Entry read_entry(const Json::Member& member) {
  const DTypeInfo& info = dtype_in(member.value);
  Shape shape = sizes_in(member.value, "shape");
  if (info.values_per_item > 1) {
    if (shape.empty() || shape.back() % info.values_per_item != 0)
      fail("its last axis does not fill whole bytes");
    shape.back() /= info.values_per_item;
  }
  const Tensor layout = Tensor::empty(shape, info.dtype, kMeta);
  const Shape offsets = sizes_in(member.value, "data_offsets");
  if (offsets.size() != 2) fail("data_offsets has ", offsets.size(), " values, expected 2");
  if (offsets[1] - offsets[0] != layout.nbytes()) {
    fail("data_offsets is ", bracketed(offsets), ", but ", info.name, " of shape ", bracketed(shape), " has ",
         layout.nbytes(), " bytes");
  }
  return {&member.key, layout, {offsets[0], offsets[1]}};
}

void read_metadata(const Json& metadata, TensorFile& file) {
  if (metadata.as<std::monostate>() != nullptr) return;
  const auto* const members = metadata.as<Json::Object>();
  if (members == nullptr) fail(kMetadata, " is not an object");
  for (const auto& [key, value] : *members) {
    if (value.as<std::string>() == nullptr) fail("metadata ", excerpt(key), " is not a string");
    file.metadata.emplace_hint(file.metadata.end(), key, *value.as<std::string>());
  }
}

// Throws unless the tensors' bytes cover the data exactly, with no gap or overlap.
void check_tiling(std::vector<Entry>& entries, int64_t nbytes) {
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.bytes.begin, entry.bytes.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.bytes.begin != end) {
      fail("tensor ", excerpt(*entry.name), " starts at ", entry.bytes.begin, ", expected ", end,
           ", with no gap or overlap");
    }
    end = entry.bytes.end;
    if (end > nbytes)
      fail("the file is cut short: tensor ", excerpt(*entry.name), " ends at ", end, ", the data at ",
           nbytes);
  }
  if (end < nbytes) fail(nbytes - end, " bytes follow the last tensor");
}

Json header_entry(const std::string& name, const Tensor& tensor, int64_t offset) {
  if (name == kMetadata) fail("a tensor cannot be named ", kMetadata);
  if (!tensor.defined()) fail("tensor ", excerpt(name), " is missing");
  const DTypeInfo& info = dtype_info(tensor.dtype());
  if (info.safetensors_name.empty())
    fail("tensor ", excerpt(name), " is ", info.name, ", which safetensors cannot hold");
  Shape shape = tensor.shape();
  if (info.values_per_item > 1) {
    if (shape.empty()) shape.push_back(1);
    shape.back() = checked_multiply(shape.back(), info.values_per_item);
  }
  check_utf8(name);
  return Json::Object{{"dtype", info.safetensors_name},
                      {"shape", shape},
                      {"data_offsets", Shape{offset, offset + tensor.nbytes()}}};
}

}  // namespace

TensorFile parse_safetensors(const Storage& bytes) {
  if (bytes.nbytes() < 9 || copy_text(bytes, 8, 1, "").find_first_of("{ \t\r\n") != 0) {
    fail_as_other_format(bytes, "safetensors", "it has no JSON header at byte 8");
  }
  const uint64_t length = read_little_endian(bytes, 0, 8, "");
  if (length > kMaxHeader) {
    fail_as_other_format(bytes, "safetensors",
                         "its header has " + std::to_string(length) + " bytes, the limit is 100 MB");
  }
  const Json header = parse_json(copy_text(bytes, 8, length, "the header"));
  if (header.as<Json::Object>() == nullptr) fail("the header is not a JSON object");

  TensorFile file;
  std::vector<Entry> entries;
  for (const Json::Member& member : *header.as<Json::Object>()) {
    if (member.key == kMetadata) {
      read_metadata(member.value, file);
      continue;
    }
    try {
      entries.push_back(read_entry(member));
    } catch (const Error& error) {
      fail("tensor ", excerpt(member.key), ": ", error.what());
    }
  }
  const Storage data = bytes.slice(8 + static_cast<int64_t>(length), bytes.nbytes());
  check_tiling(entries, data.nbytes());
  for (const auto& [name, layout, interval] : entries) {
    file.tensors.emplace(*name, Tensor(aligned_for(layout.dtype(), data.slice(interval.begin, interval.end)),
                                       layout.shape(), layout.dtype()));
  }
  return file;
}

Pieces safetensors_pieces(const TensorFile& file) {
  // Tensors of whole cache lines first, and then the widest elements, so that every tensor is aligned.
  std::vector<const NamedTensors::value_type*> order;
  for (const auto& named : file.tensors) order.push_back(&named);
  std::ranges::stable_sort(order, std::greater(), [](const auto* named) {
    return std::pair(named->second.nbytes() % 64 == 0, item_size(named->second.dtype()));
  });

  Json::Object metadata;
  for (const auto& [key, value] : file.metadata) {
    check_utf8(key);
    check_utf8(value);
    metadata.push_back({key, value});
  }
  Json::Object entries;
  if (!metadata.empty()) entries.push_back({std::string(kMetadata), std::move(metadata)});
  Pieces pieces(1);
  int64_t offset = 0;
  for (const auto* named : order) {
    entries.push_back({named->first, header_entry(named->first, named->second, offset)});
    offset += pieces.emplace_back(piece_of(named->second)).nbytes();
  }
  std::string header = json_text(std::move(entries));
  header.resize(round_up(8 + std::ssize(header), 64) - 8, ' ');
  if (header.size() > kMaxHeader)
    fail("the header would have ", header.size(), " bytes, the limit is ", kMaxHeader);
  parse_json(header);  // so that nothing is saved that is past the reader's limits
  pieces.front() = piece_of(little_endian(header.size(), 8) + header);
  return pieces;
}

TensorFile load_safetensors(const std::filesystem::path& path, const LoadOptions& options) {
  TensorFile file = load_with(parse_safetensors, path, options);
  for (auto& [name, tensor] : file.tensors)
    tensor = {detach(tensor.storage()), tensor.shape(), tensor.dtype()};
  return file;
}

Storage safetensors_bytes(const TensorFile& file) { return joined_pieces(safetensors_pieces(file)); }

void save_safetensors(const std::filesystem::path& path, const TensorFile& file) {
  save_pieces(path, safetensors_pieces(file));
}

}  // namespace rondel
