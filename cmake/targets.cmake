# Compiler options, and the kernels' one build per instruction set.

function(rondel_set_options target)
  # The same bits need every multiply and add rounded as written, whatever flags a parent project sets.
  set(options -fno-fast-math -ffp-contract=off -Wall -Wextra -Wshadow)
  if(RONDEL_WARNINGS_AS_ERRORS)
    list(APPEND options -Werror)
  endif()
  if(RONDEL_RUNTIME_ONLY)
    # The linker drops whatever the C API does not reach.
    list(APPEND options -ffunction-sections -fdata-sections -fno-asynchronous-unwind-tables -DRONDEL_RUNTIME_ONLY)
  endif()
  if(NOT RONDEL_BUILD_IMPORTERS)
    list(APPEND options -DRONDEL_NO_IMPORTERS)
  endif()
  if(RONDEL_COMPILE_LOOPS)
    list(APPEND options -DRONDEL_COMPILES_LOOPS)
  endif()
  if(EMSCRIPTEN)
    # Sizes are 64-bit and addresses 32-bit. No block can be so large that narrowing its size would change it.
    list(APPEND options -msimd128 -fwasm-exceptions -sSUPPORT_LONGJMP=0 -Wno-c++11-narrowing)
  elseif(MINGW)
    list(APPEND options -Wa,-mbig-obj)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# Rondel's files are small beside the standard headers that they include. So `target` is compiled as one unit,
# or else file by file with those headers precompiled. `level` replaces a release build's -O3.
function(rondel_compile_quickly target level)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  if(RONDEL_UNITY_BUILD)
    # g++ takes each included source for a header, where types in an unnamed namespace would be a mistake.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
      UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  else()
    target_precompile_headers(${target} PRIVATE
      <algorithm> <complex> <filesystem> <functional> <map> <memory> <mutex> <optional> <span> <variant> <vector> ${ARGN})
  endif()
endfunction()

# Keeps a source out of its target's unit, so that it can have options of its own.
function(rondel_compile_apart source options)
  set_source_files_properties(${source} PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "${options}")
endfunction()

# Compiles the CPU kernels into namespace rondel::cpu::<isa> with the remaining arguments as options, and
# adds them to `target`. RONDEL_KERNELS_SUFFIX tells two builds for one instruction set apart.
function(rondel_add_kernels target isa)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cpu/*.cc)
  set(kernels rondel_${isa}${RONDEL_KERNELS_SUFFIX})
  add_library(${kernels} OBJECT ${sources})
  rondel_set_options(${kernels})
  set_target_properties(${kernels} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  rondel_compile_quickly(${kernels} -O3 ${PROJECT_SOURCE_DIR}/src/backend/cpu/simd.h)
  # Always optimised: an inline function left out of line would be compiled for this instruction set,
  # and the linker may pick that copy for all. SLP vectorisation would only merge the loads of argument
  # structs that were just stored field by field, which stalls.
  target_compile_options(${kernels} PRIVATE -O3 -fno-tree-slp-vectorize -fno-trapping-math -fno-math-errno
    -fno-exceptions ${ARGN})
  if(NOT RONDEL_UNITY_BUILD AND isa STREQUAL avx512)
    # g++ 12 warns about its own intrinsics, and a precompiled header loses the pragmas that silence it.
    target_compile_options(${kernels} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
  endif()
  if(RONDEL_INSTRUMENTED)
    # These checks keep every unrolled lambda's captures in memory, and the kernels then take a quarter of an
    # hour to compile. AddressSanitizer still checks each load and store.
    target_compile_options(${kernels} PRIVATE
      -fno-sanitize-address-use-after-scope -fno-sanitize=null,alignment,object-size,pointer-overflow,bounds)
  endif()
  if(RONDEL_BUILD_FUZZERS)
    # Likewise, and there is nothing in them for a fuzzer to find its way through.
    target_compile_options(${kernels} PRIVATE -O1 -fno-sanitize-address-use-after-scope -fno-sanitize=fuzzer-no-link,undefined)
  endif()
  if(RONDEL_RUNTIME_ONLY)
    # A streaming model spends little of its time in these, and unrolled they are a fifth of the kernels.
    foreach(name cast low_precision_floats wide_numbers)
      rondel_compile_apart(${PROJECT_SOURCE_DIR}/src/backend/cpu/${name}.cc -Os)
    endforeach()
    # Its loops are still vectorised, but their tails are not unrolled.
    rondel_compile_apart(${PROJECT_SOURCE_DIR}/src/backend/cpu/elementwise.cc
      "$<$<CXX_COMPILER_ID:GNU>:-O2;-fvect-cost-model=dynamic>")
  endif()
  # Sampling is long chains of latency, which g++ interleaves only if told to.
  rondel_compile_apart(${PROJECT_SOURCE_DIR}/src/backend/cpu/sample.cc
    "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
  # The options above already give every function the instruction set, so Highway need add no attribute.
  target_compile_definitions(${kernels} PRIVATE RONDEL_ISA=${isa} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_ATTR)
  target_include_directories(${kernels} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${kernels} PRIVATE rondel_highway)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${kernels}>)
endfunction()
