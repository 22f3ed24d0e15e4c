# RONDEL_INSTRUMENTED marks a build under a sanitizer or an emulator, which runs the unit tests alone.

set(RONDEL_GOOGLETEST_SOURCES "" CACHE PATH "GoogleTest's sources, where no build of it is installed")
if(RONDEL_GOOGLETEST_SOURCES)
  set(INSTALL_GTEST OFF)
  set(BUILD_GMOCK OFF)
  add_subdirectory(${RONDEL_GOOGLETEST_SOURCES} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()
include(GoogleTest)

function(rondel_add_tests target)
  add_executable(${target} ${ARGN})
  rondel_set_options(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE rondel::rondel GTest::gtest_main)
  target_compile_definitions(${target} PRIVATE RONDEL_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

rondel_add_tests(rondel_tests
  support/cases.cc
  base/pace_test.cc
  base/system_test.cc
  base/team_test.cc
  cast/cast_test.cc
  cuda/devices.cc
  cuda/host_launcher.cc
  cuda/layers_test.cc
  cuda/random_test.cc
  cuda/storage_test.cc
  ../src/backend/cuda/loops.cc
  graph/dim_test.cc
  io/readers_test.cc
  io/state_dict_test.cc
  math/elementary_test.cc
  math/philox_test.cc
  math/pointwise_test.cc
  random/draws_test.cc
  random/generator_test.cc
  tensor/sharing_test.cc
  tensor/storage_test.cc
  tensor/tensor_test.cc
  rnn/agreement_test.cc
  rnn/bad_input_test.cc
  rnn/dropout_test.cc
  rnn/precision_test.cc
  rnn/same_bits_test.cc
  rnn/stream_test.cc
  rnn/values_test.cc
  rnn/variants_test.cc
  runtime/c_test.cc
  runtime/model_test.cc
  train/training_test.cc)
if(RONDEL_BUILD_CUDA)
  target_link_libraries(rondel_tests PRIVATE rondel::cuda)
endif()

# NVIDIA's header is an oracle for Philox, and compiles for the host.
find_path(RONDEL_CURAND_INCLUDE_DIR curand_kernel.h HINTS /usr/local/cuda/include)
if(RONDEL_CURAND_INCLUDE_DIR AND NOT RONDEL_INSTRUMENTED)
  set_source_files_properties(math/philox_test.cc PROPERTIES
    COMPILE_DEFINITIONS RONDEL_TEST_CURAND COMPILE_OPTIONS "-isystem;${RONDEL_CURAND_INCLUDE_DIR}")
endif()

if(RONDEL_INSTRUMENTED)
  return()
endif()

# AVX-512's vector width and tile shapes, in portable code. Unrolling its lanes would take minutes.
rondel_add_kernels(rondel_tests portable16 -DRONDEL_PORTABLE_LANES=16 -O1)
target_compile_definitions(rondel_tests PRIVATE RONDEL_TEST_PORTABLE16)

add_executable(run_through_c runtime/run_through_c.cc)
rondel_set_options(run_through_c)
target_link_libraries(run_through_c PRIVATE rondel::rondel)

# A program of its own, since it stands between the library and the system.
rondel_add_tests(rondel_save_tests io/save_test.cc)
target_link_options(rondel_save_tests PRIVATE LINKER:--wrap=write,--wrap=fsync,--wrap=renameat)

# A program of its own, since it replaces operator new.
rondel_add_tests(rondel_realtime_tests support/allocations.cc runtime/no_memory_test.cc runtime/realtime_test.cc)
target_link_options(rondel_realtime_tests PRIVATE LINKER:--wrap=pthread_mutex_lock)

foreach(isa portable avx2 avx512 neon)
  if(TARGET rondel_${isa})
    add_test(NAME Kernels.DefineNothingOutsideTheirNamespace/${isa}
      COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/backend/check_symbols.sh ${isa} $<TARGET_OBJECTS:rondel_${isa}>
      COMMAND_EXPAND_LISTS)
  endif()
endforeach()
