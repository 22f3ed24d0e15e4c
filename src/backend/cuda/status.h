// Turns each library's statuses into exceptions, and owns the libraries' objects.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <cstdio>
#include <memory>
#include <new>

#include "base/fail.h"

namespace rondel::cuda {

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // clears the error, or the next launch would seem to have failed
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  fail("cuda: ", call, " failed: ", cudaGetErrorString(status));
}

inline void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::bad_alloc();
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuda: ", call, " failed: ", cublasGetStatusString(status));
}

inline void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char reason[512] = "";
  cudnnGetLastErrorString(reason, sizeof(reason));
  fail("cuda: ", call, " failed: ", cudnnGetErrorString(status), " ", reason);
}

// RONDEL_CHECK(cudaFree, pointer) makes the call, and names it if it fails.
#define RONDEL_CHECK(function, ...) ::rondel::cuda::check(function(__VA_ARGS__), #function)

// For destructors, which cannot throw: a failure goes to stderr, unless CUDA has shut down for the exit.
template <class Body>
void clean_up(const Body& body) noexcept {
  try {
    body();
  } catch (const std::exception& error) {
    int device = 0;
    if (cudaGetDevice(&device) != cudaErrorCudartUnloading)
      std::fprintf(stderr, "rondel: %s\n", error.what());
  }
}

template <auto Destroy>
struct Destroyer {
  void operator()(auto* object) const noexcept {
    clean_up([&] { check(Destroy(object), "destroying an object"); });
  }
};

// A unique_ptr to a library's object, which `Destroy` releases. `Handle` is a pointer type.
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

}  // namespace rondel::cuda
