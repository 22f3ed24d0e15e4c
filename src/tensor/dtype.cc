#include "rondel/dtype.h"

#include <algorithm>
#include <string>

#include "base/fail.h"
#include "rondel/internal/dtype_info.h"

namespace rondel {
namespace {

using enum DType;
using enum DTypeKind;

constexpr DTypeInfo kDTypes[]{
    {float32, "float32", floating, 4, 1, 2, 'f', "F32"},
    {float64, "float64", floating, 8, 1, 2, 'f', "F64"},
    {float16, "float16", floating, 2, 1, 2, 'f', "F16"},
    {bfloat16, "bfloat16", floating, 2, 1, 4, 0, "BF16"},
    {bool_, "bool", boolean, 1, 1, 6, 'b', "BOOL"},
    {int8, "int8", signed_integer, 1, 1, 0, 'i', "I8"},
    {int16, "int16", signed_integer, 2, 1, 0, 'i', "I16"},
    {int32, "int32", signed_integer, 4, 1, 0, 'i', "I32"},
    {int64, "int64", signed_integer, 8, 1, 0, 'i', "I64"},
    {uint8, "uint8", unsigned_integer, 1, 1, 1, 'u', "U8"},
    {uint16, "uint16", unsigned_integer, 2, 1, 1, 'u', "U16"},
    {uint32, "uint32", unsigned_integer, 4, 1, 1, 'u', "U32"},
    {uint64, "uint64", unsigned_integer, 8, 1, 1, 'u', "U64"},
    {complex32, "complex32", complex, 4, 1, 5, 0, ""},
    {complex64, "complex64", complex, 8, 1, 5, 'c', "C64"},
    {complex128, "complex128", complex, 16, 1, 5, 'c', ""},
    {float8_e4m3fn, "float8_e4m3fn", floating, 1, 1, 10, 0, "F8_E4M3"},
    {float8_e4m3fnuz, "float8_e4m3fnuz", floating, 1, 1, 11, 0, "F8_E4M3FNUZ"},
    {float8_e5m2, "float8_e5m2", floating, 1, 1, 12, 0, "F8_E5M2"},
    {float8_e5m2fnuz, "float8_e5m2fnuz", floating, 1, 1, 13, 0, "F8_E5M2FNUZ"},
    {float8_e8m0fnu, "float8_e8m0fnu", floating, 1, 1, 14, 0, "F8_E8M0"},
    {float4_e2m1fn_x2, "float4_e2m1fn_x2", floating, 1, 2, 17, 0, "F4"},
    {qint8, "qint8", signed_quantized, 1, 1, -1, 0, ""},
    {qint32, "qint32", signed_quantized, 4, 1, -1, 0, ""},
    {quint8, "quint8", unsigned_quantized, 1, 1, -1, 0, ""},
    {quint4x2, "quint4x2", unsigned_quantized, 1, 2, -1, 0, ""},
    {quint2x4, "quint2x4", unsigned_quantized, 1, 4, -1, 0, ""},
};

static_assert(std::ranges::all_of(kDTypes, [](const DTypeInfo& info) {
  return &info == &kDTypes[static_cast<size_t>(info.dtype)];
}));

}  // namespace

std::span<const DTypeInfo> dtype_infos() { return kDTypes; }

const DTypeInfo& dtype_info(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  if (index >= std::size(kDTypes)) fail("dtype ", index, " is unknown");
  return kDTypes[index];
}

std::string_view to_string(DType dtype) { return dtype_info(dtype).name; }
int64_t item_size(DType dtype) { return dtype_info(dtype).item_size; }

DType parse_dtype(std::string_view name) {
  constexpr std::string_view prefix = "torch.";
  const std::string_view bare = name.substr(name.starts_with(prefix) ? prefix.size() : 0);
  const auto found = std::ranges::find(kDTypes, bare, &DTypeInfo::name);
  if (found != std::end(kDTypes)) return found->dtype;
  std::string names;
  for (const DTypeInfo& info : kDTypes) names.append(names.empty() ? "" : ", ").append(info.name);
  fail("dtype is \"", name, "\", expected one of: ", names);
}

}  // namespace rondel
