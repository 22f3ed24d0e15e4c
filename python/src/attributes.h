// Graph attributes in a form that nanobind can convert: a plain variant, which rondel::Attribute derives
// from.
#pragma once

#include "rondel/graph.h"

namespace rondel::python {

using PlainAttributes = ByName<Attribute::variant>;

inline Attributes attributes_from(const PlainAttributes& plain) {
  Attributes attributes;
  for (const auto& [name, value] : plain) static_cast<Attribute::variant&>(attributes[name]) = value;
  return attributes;
}

}  // namespace rondel::python
