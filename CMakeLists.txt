cmake_minimum_required(VERSION 3.22)
project(rondel VERSION 0.1.0 DESCRIPTION "Fast, reproducible recurrent networks" LANGUAGES CXX)

option(RONDEL_BUILD_COMMAND "Build the rondel command, which needs libsndfile, libcsv and KISS FFT" ${PROJECT_IS_TOP_LEVEL})
option(RONDEL_BUILD_TESTS "Build the C++ tests" OFF)
option(RONDEL_BUILD_EXAMPLES "Build the C++ examples" OFF)
option(RONDEL_BUILD_PYTHON "Build the Python extension" OFF)
option(RONDEL_BUILD_CUDA "Build the CUDA module, which needs nvcc, cuBLAS and cuDNN 9" OFF)
option(RONDEL_BUILD_FUZZERS "Build the libFuzzer targets, which need clang" OFF)
option(RONDEL_BUILD_AVX512 "Build the AVX-512 kernels, on x86-64" ON)
option(RONDEL_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

find_package(Threads REQUIRED)
rondel_find_headers(highway
  HEADER hwy/highway.h APT libhwy-dev GIT https://github.com/google/highway.git TAG 1.4.0)

rondel_find_headers(json
  HEADER nlohmann/json.hpp APT nlohmann-json3-dev GIT https://github.com/nlohmann/json.git TAG v3.11.3 FOLDER include)

rondel_find_headers(protozero
  HEADER protozero/pbf_reader.hpp APT libprotozero-dev GIT https://github.com/mapbox/protozero.git TAG v1.7.1 FOLDER include)

rondel_find_headers(xxhash HEADER xxhash.h APT libxxhash-dev GIT https://github.com/Cyan4973/xxHash.git TAG v0.8.2)

add_library(rondel
  src/base/dtype.cc
  src/base/fail.cc
  src/base/precision.cc
  src/base/ranges.cc
  src/base/system.cc
  src/base/system_cpu.cc
  src/base/system_files.cc
  src/base/system_sharing.cc
  src/base/version.cc
  src/tensor/block.cc
  src/tensor/device.cc
  src/tensor/loans.cc
  src/tensor/recycling.cc
  src/tensor/sharing.cc
  src/tensor/storage.cc
  src/tensor/tensor.cc
  src/io/files.cc
  src/io/json.cc
  src/io/npy.cc
  src/io/safetensors.cc
  src/base/barrier.cc
  src/base/checksum.cc
  src/base/pace.cc
  src/base/team.cc
  src/backend/executor.cc
  src/backend/host.cc
  src/backend/cpu/dispatch.cc
  src/backend/reference/reference.cc
  src/cast/cast.cc
  src/random/cards.cc
  src/random/draws.cc
  src/random/generator.cc
  src/rnn/batch.cc
  src/rnn/call.cc
  src/rnn/config.cc
  src/rnn/rnn.cc
  src/rnn/stack.cc
  src/rnn/stream.cc
  src/io/state_dict.cc)
add_library(rondel::rondel ALIAS rondel)
rondel_set_options(rondel)
target_compile_features(rondel PUBLIC cxx_std_20)
target_include_directories(rondel
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(rondel PRIVATE
  $<BUILD_INTERFACE:rondel_json> $<BUILD_INTERFACE:rondel_protozero> $<BUILD_INTERFACE:rondel_xxhash> Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(rondel PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
set_property(SOURCE src/base/version.cc PROPERTY COMPILE_DEFINITIONS RONDEL_VERSION="${PROJECT_VERSION}")

# NVTX is headers alone, and needs no CUDA library.
find_path(RONDEL_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS /usr/local/cuda/include $ENV{CUDA_HOME}/include)
if(RONDEL_NVTX_INCLUDE_DIR)
  set_source_files_properties(src/base/ranges.cc PROPERTIES
    COMPILE_DEFINITIONS RONDEL_HAS_NVTX COMPILE_OPTIONS "-idirafter;${RONDEL_NVTX_INCLUDE_DIR}")
endif()

rondel_add_folder(rondel src/plan -O2 arithmetic builder compile control fusion indexing map memory moves observer
  product program step value window_table windows)
target_sources(rondel PRIVATE src/plan/wide_numbers.cc src/capi/capi.cc)
rondel_add_folder(rondel src/graph -Os dim graph inference lowering narrowing op passes)
rondel_add_folder(rondel src/ops -Os binary cast concat conv einsum expand gather gradient identity if loop matmul
  normalization pad pool ragged random range recurrent recurrent_fused reduce reshape resize scatter shape slice sliding
  softmax split stack table top transpose unary)
rondel_add_folder(rondel src/runtime -O2 batching clips model peaks plan ports profile stream)
rondel_add_folder(rondel src/io/onnx -Os import message order tensors upgrade)
rondel_add_folder(rondel src/io -Os model_io model_reader model_writer trace_file)
rondel_add_folder(rondel src/train -Os assembly backprop builder checkpoint datasets fit layer layers losses optimizer
  stepper trainer update)

# No time is spent in these.
set_source_files_properties(src/capi/capi.cc src/io/npy.cc src/io/safetensors.cc src/io/state_dict.cc
  src/backend/reference/reference.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)

# src/backend/cpu/dispatch.cc checks the CPU for the same features.
rondel_add_kernels(rondel portable -DRONDEL_PORTABLE_LANES=4 -O2)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(avx2_options -mavx2 -mfma -mbmi -mbmi2 -mf16c -DHWY_DISABLE_PCLMUL_AES)
  rondel_add_kernels(rondel avx2 ${avx2_options} -mno-avx512f)
  if(RONDEL_BUILD_AVX512)
    rondel_add_kernels(rondel avx512 ${avx2_options} -mavx512f -mavx512cd -mavx512vl -mavx512dq -mavx512bw)
    set_property(SOURCE src/backend/cpu/dispatch.cc PROPERTY COMPILE_DEFINITIONS RONDEL_HAS_AVX512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # Highway 1.0 wants the crypto extension declared. The kernels use none of it.
  rondel_add_kernels(rondel neon -march=armv8-a+crypto)
endif()

if(RONDEL_BUILD_CUDA)
  include(cmake/cuda.cmake)
endif()
if(RONDEL_BUILD_PYTHON)
  add_subdirectory(python)
else()
  include(cmake/install.cmake)
endif()
if(RONDEL_BUILD_COMMAND)
  add_subdirectory(cli)
endif()
if(RONDEL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(RONDEL_BUILD_FUZZERS)
  include(tests/fuzz/fuzzers.cmake)
endif()
if(RONDEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
