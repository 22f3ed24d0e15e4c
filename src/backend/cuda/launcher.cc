// The launcher's GEMMs and copies. Its kernels are launched in launch.cu.
#include "backend/cuda/launcher.h"

#include "backend/cuda/memory.h"
#include "backend/cuda/queue.h"

namespace rondel::cuda {

void gemm(const Gemm& args) {
  const float one = 1.0F;
  const auto operation = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  // In the default math mode, CUBLAS_COMPUTE_32F keeps at least float32's precision.
  const bool tf32 = current_queue().precision == Precision::tf32;
  RONDEL_CHECK(cublasGemmEx_64, cublas(), operation(args.transpose_a), operation(args.transpose_b), args.m,
               args.n, args.k, &one, args.a, CUDA_R_32F, args.lda, args.b, CUDA_R_32F, args.ldb, &args.beta,
               args.c, CUDA_R_32F, args.ldc, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
               CUBLAS_GEMM_DEFAULT);
}

std::shared_ptr<std::byte> scratch(int64_t nbytes) { return allocate_scratch(current_queue(), nbytes); }

void copy(const void* from, int64_t nbytes, void* to) {
  copy_on(current_queue(), static_cast<const std::byte*>(from), nbytes, static_cast<std::byte*>(to));
}

void clear(int64_t nbytes, void* to) {
  fill_on(current_queue(), std::byte{0}, nbytes, static_cast<std::byte*>(to));
}

}  // namespace rondel::cuda
