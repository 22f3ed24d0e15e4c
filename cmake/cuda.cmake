# librondel_cuda.so, which the library loads when it is first asked for a GPU.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # which CMake 3.25 does not know

# NVIDIA's Python packages have these too, with only the versioned names: add their folders to
# CMAKE_PREFIX_PATH.
string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})
set(toolkit ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
find_path(RONDEL_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${toolkit} REQUIRED)
find_path(RONDEL_CUDNN_INCLUDE_DIR cudnn.h HINTS ${toolkit} REQUIRED)
find_path(RONDEL_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${toolkit} REQUIRED)
find_library(RONDEL_CUBLAS_LIBRARY libcublas.so.${cuda_major} HINTS ${toolkit} REQUIRED)
find_library(RONDEL_CUDNN_LIBRARY libcudnn.so.9 HINTS ${toolkit} REQUIRED)

set(sources context.cc cudnn_layers.cc cudnn_plan.cc ipc.cc launch.cu launcher.cc loops.cc memory.cc module.cc queue.cc)
list(TRANSFORM sources PREPEND src/backend/cuda/)
add_library(rondel_cuda SHARED ${sources} src/base/fail.cc)
add_library(rondel::cuda ALIAS rondel_cuda)
rondel_set_options(rondel_cuda)
set_target_properties(rondel_cuda PROPERTIES
  EXPORT_NAME cuda CUDA_STANDARD 20 CUDA_EXTENSIONS OFF
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(rondel_cuda PRIVATE include src)
target_include_directories(rondel_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
  ${RONDEL_CUBLAS_INCLUDE_DIR} ${RONDEL_CUDNN_INCLUDE_DIR} ${RONDEL_NVTX_INCLUDE_DIR})
target_link_libraries(rondel_cuda PRIVATE ${RONDEL_CUBLAS_LIBRARY} ${RONDEL_CUDNN_LIBRARY} ${CMAKE_DL_LIBS})
target_link_options(rondel_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)

# Without --fmad=false, nvcc would fuse what the formulas round twice.
set(nvcc_options --fmad=false --expt-relaxed-constexpr --ptxas-options=--warn-on-spills)
if(RONDEL_WARNINGS_AS_ERRORS)
  list(APPEND nvcc_options --Werror=all-warnings --ptxas-options=--warning-as-error)
endif()
target_compile_options(rondel_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
