# Compiler options, and the kernels' one build per instruction set.

function(rondel_set_options target)
  # The same bits need every multiply and add rounded as written, whatever flags a parent project sets.
  set(options -fno-fast-math -ffp-contract=off -Wall -Wextra -Wshadow)
  if(RONDEL_WARNINGS_AS_ERRORS)
    list(APPEND options -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
endfunction()

# Adds the named files of a folder to `target`. They are small beside the headers that they share, so they are
# compiled as one. `level` replaces a release build's -O3, which would only make them larger.
function(rondel_add_folder target folder level)
  list(TRANSFORM ARGN REPLACE "(.+)" "${folder}/\\1.cc" OUTPUT_VARIABLE sources)
  string(MAKE_C_IDENTIFIER ${folder} group)
  list(TRANSFORM sources REPLACE "(.+)" "#include \"${PROJECT_SOURCE_DIR}/\\1\"  // NOLINT(bugprone-suspicious-include)\n" OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  set(whole ${PROJECT_BINARY_DIR}/folders/${group}.cc)
  file(CONFIGURE OUTPUT ${whole} CONTENT "${text}")
  set_source_files_properties(${whole} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:${level}>)
  target_sources(${target} PRIVATE ${whole})
endfunction()

# Compiles the CPU kernels into namespace rondel::cpu::<isa> with the remaining arguments as options, and
# adds them to `target`.
function(rondel_add_kernels target isa)
  set(sources backward.cc cast.cc ceilings.cc draw.cc elementwise.cc forward.cc in_place_product.cc
    integer_product.cc kernels.cc narrow_floats.cc panels.cc product.cc weight_gradients.cc windows.cc)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/backend/cpu/)
  set(kernels rondel_${isa})
  add_library(${kernels} OBJECT ${sources})
  rondel_set_options(${kernels})
  # Always optimised: an inline function left out of line would be compiled for this instruction set,
  # and the linker may pick that copy for all. SLP vectorisation would only merge the loads of argument
  # structs that were just stored field by field, which stalls.
  target_compile_options(${kernels} PRIVATE -O3 -fno-tree-slp-vectorize -fno-trapping-math -fno-math-errno
    -fno-exceptions ${ARGN})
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
  # A draw is long chains of latency, which g++ interleaves only if told to.
  set_source_files_properties(${PROJECT_SOURCE_DIR}/src/backend/cpu/draw.cc PROPERTIES
    COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
  # The options above already give every function the instruction set, so Highway need add no attribute.
  target_compile_definitions(${kernels} PRIVATE RONDEL_ISA=${isa} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_ATTR)
  target_include_directories(${kernels} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${kernels} PRIVATE rondel_highway)
  set_target_properties(${kernels} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${kernels}>)
endfunction()
