# The library: an object library for each folder, and one for the CPU kernels of each instruction set.

add_library(rondel)
add_library(rondel::runtime ALIAS rondel)
if(RONDEL_RUNTIME_ONLY)
  include(${PROJECT_SOURCE_DIR}/cmake/runtime.cmake)
else()
  add_library(rondel::rondel ALIAS rondel)
endif()
target_compile_features(rondel PUBLIC cxx_std_20)
target_include_directories(rondel PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(rondel PRIVATE $<$<NOT:$<PLATFORM_ID:Emscripten>>:Threads::Threads> ${CMAKE_DL_LIBS})
target_link_libraries(rondel PRIVATE $<$<PLATFORM_ID:Windows>:synchronization>)
if(WIN32 AND BUILD_SHARED_LIBS)
  add_compile_definitions(RONDEL_BUILDS_DLL)
endif()
# Until 1.0, any minor release may change the binary interface.
set_target_properties(rondel PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} LINKER_LANGUAGE CXX
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Adds every .cc file of the folders to the library, as the object library rondel_<name>.
function(rondel_add_part name level)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(rondel_${name} OBJECT ${sources})
  rondel_set_options(rondel_${name})
  if(RONDEL_RUNTIME_ONLY AND level STREQUAL -Os)
    set(level -Oz)
  elseif(RONDEL_RUNTIME_ONLY)
    set(level -Os)
  endif()
  rondel_compile_quickly(rondel_${name} ${level})
  target_compile_options(rondel_${name} PRIVATE $<$<PLATFORM_ID:Emscripten>:-flto>)
  target_include_directories(rondel_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(rondel_${name} PRIVATE rondel_json rondel_protozero rondel_xxhash)
  target_sources(rondel PRIVATE $<TARGET_OBJECTS:rondel_${name}>)
endfunction()

# The kernels are first so that they start first, as they take the longest to compile. backend/dispatch.cc
# checks the CPU for the same features.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(avx2_options -mavx2 -mfma -mbmi -mbmi2 -mf16c -DHWY_DISABLE_PCLMUL_AES)
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # g++ spills vectors with aligned moves, to a stack that Windows aligns to only 16 bytes.
    list(APPEND avx2_options -Wa,-muse-unaligned-vector-move)
  endif()
  if(RONDEL_BUILD_AVX512)
    rondel_add_kernels(rondel avx512 ${avx2_options} -mavx512f -mavx512cd -mavx512vl -mavx512dq -mavx512bw)
  endif()
  rondel_add_kernels(rondel avx2 ${avx2_options} -mno-avx512f)
elseif(APPLE)
  rondel_add_kernels(rondel neon)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  # Highway 1.0 wants the crypto extension declared. The kernels use none of it.
  rondel_add_kernels(rondel neon -march=armv8-a+crypto)
endif()
# web/CMakeLists.txt adds WebAssembly's kernels to each module.
if(RONDEL_BUILD_PORTABLE AND NOT EMSCRIPTEN)
  rondel_add_kernels(rondel portable -DRONDEL_PORTABLE_LANES=4 -O1)
endif()

if(EMSCRIPTEN)
  set(system system/wasm system/fallback)
elseif(WIN32)
  set(system system/windows system/fallback)
elseif(APPLE)
  set(system system/macos system/posix system/fallback)
else()
  set(system system/linux system/posix)
endif()

# -O3 where there are loops over values, -O2 for the rest of what runs in every call, and -Os for what runs
# once, when a model is loaded, built or saved.
rondel_add_part(base -O2 base threading profiler)
rondel_add_part(system -O2 system ${system})
rondel_add_part(tensor -O3 tensor backend)
rondel_add_part(layers -O3 cast random rnn)
rondel_add_part(reference -Os backend/reference)
rondel_add_part(x86 -Os plan/x86)
rondel_add_part(plan -O2 plan)
rondel_add_part(graph -Os graph)
rondel_add_part(ops -Os ops)
rondel_add_part(causal -Os causal)
rondel_add_part(runtime -O2 runtime)
rondel_add_part(io -Os io io/amps)
rondel_add_part(onnx -Os io/onnx)
if(NOT RONDEL_RUNTIME_ONLY)
  rondel_add_part(train -Os train)
endif()
rondel_add_part(capi -Os capi)

foreach(isa portable avx2 avx512 neon)
  if(TARGET rondel_${isa})
    string(TOUPPER ${isa} name)
    target_compile_definitions(rondel_tensor PRIVATE RONDEL_HAS_${name})
  endif()
endforeach()

# NVTX is headers alone, and needs no CUDA library.
find_path(RONDEL_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS /usr/local/cuda/include $ENV{CUDA_HOME}/include)
if(RONDEL_NVTX_INCLUDE_DIR AND CMAKE_SYSTEM_NAME STREQUAL Linux AND NOT RONDEL_RUNTIME_ONLY)
  target_compile_definitions(rondel_base PRIVATE RONDEL_HAS_NVTX)
  target_compile_options(rondel_base PRIVATE "SHELL:-idirafter ${RONDEL_NVTX_INCLUDE_DIR}")
endif()
