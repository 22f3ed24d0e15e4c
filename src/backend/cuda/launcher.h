// All that the time loops ask of a GPU. Calls go, in order, to the queue that this thread has entered. The
// CUDA module defines these functions with CUDA and cuBLAS, and the tests with loops on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "backend/cuda/kernels.h"

namespace rondel::cuda {

// A kernel with no rows or elements is not launched.
void launch_rows(const RowKernel& kernel);
void launch_elements(const ElementKernel& kernel);

// cuBLAS's own form, column-major: c = op(a) * op(b) + beta * c, with op(a) of [m, k] and op(b) of [k, n].
// With a beta of 0, c is not read.
struct Gemm {
  bool transpose_a;
  bool transpose_b;
  int64_t m;
  int64_t n;
  int64_t k;
  const float* a;
  int64_t lda;
  const float* b;
  int64_t ldb;
  float beta;
  float* c;
  int64_t ldc;
};
void gemm(const Gemm& args);

// Temporary GPU memory, which may be released while work that uses it is still queued.
std::shared_ptr<std::byte> scratch(int64_t nbytes);
// `from` may be ordinary host memory, which has been read by the time the call returns. To ensure that, the
// driver may wait for the queue.
void copy(const void* from, int64_t nbytes, void* to);
void clear(int64_t nbytes, void* to);

}  // namespace rondel::cuda
