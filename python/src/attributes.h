// Attributes as nanobind can convert them.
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
