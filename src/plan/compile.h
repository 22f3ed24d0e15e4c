// From a routine's live steps to its program.
#pragma once

#include "plan/builder.h"

namespace rondel::plan {

// Joins maps to the maps that they read, and then to the products and convolutions that they follow. A step
// with an epilogue ends up just before it.
void fuse(Steps& steps);

// Drops the copies whose source can lie at their destination, gives every other buffer of `scope` a place in
// the arena from `start` on, and returns where the arena ends.
int64_t plan_memory(Steps& steps, int scope, int64_t start);

void compile(Steps steps, int scope, int ports, Routine& routine);

Address constant_address(const Value& x);

}  // namespace rondel::plan
