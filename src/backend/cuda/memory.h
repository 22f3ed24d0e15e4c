// The entries of CudaModule that deal with memory; tensor/cuda_module.h says what each does.
#pragma once

#include "tensor/cuda_module.h"

namespace rondel::cuda {

std::shared_ptr<std::byte> allocate(int device, int64_t nbytes);
std::shared_ptr<std::byte> allocate_pinned(int64_t nbytes);
std::shared_ptr<std::byte> allocate_scratch(const CudaQueue& queue, int64_t nbytes);
int64_t release_scratch();

void copy_on(const CudaQueue& queue, const std::byte* from, int64_t nbytes, std::byte* to);
void fill_on(const CudaQueue& queue, std::byte value, int64_t nbytes, std::byte* to);
void synchronize(const CudaQueue& queue);

CudaModule::Exported export_memory(const CudaQueue& queue, std::byte* block);
int await_export(std::string_view ticket);
std::shared_ptr<std::byte> import_memory(int device, std::string_view ticket);

}  // namespace rondel::cuda
