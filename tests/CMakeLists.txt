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

function(rondel_set_test_options target)
  rondel_set_options(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE rondel::rondel GTest::gtest_main)
  target_compile_definitions(${target} PRIVATE RONDEL_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
endfunction()

function(rondel_add_tests target)
  add_executable(${target} ${ARGN})
  rondel_set_test_options(${target})
  rondel_compile_quickly(${target} -O1 <gtest/gtest.h>)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

# The folders mirror src/. The tests that need a program of their own are further down.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cc)
list(REMOVE_ITEM sources io/save_test.cc runtime/no_memory_test.cc runtime/realtime_test.cc)
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  list(REMOVE_ITEM sources system/process_test.cc tensor/sharing_test.cc)
endif()
rondel_add_tests(rondel_tests ${sources} support/cases.cc cuda/devices.cc cuda/host_launcher.cc ../src/backend/cuda/loops.cc)
if(RONDEL_BUILD_CUDA)
  target_link_libraries(rondel_tests PRIVATE rondel::cuda)
endif()

# NVIDIA's header is an oracle for Philox, and compiles for the host. It must be the toolkit's: the copy in
# NVIDIA's Python packages, which may be on CMAKE_PREFIX_PATH, comes without the headers that it includes.
find_path(RONDEL_CURAND_INCLUDE_DIR curand_kernel.h
  HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} /usr/local/cuda/include NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)
if(RONDEL_CURAND_INCLUDE_DIR AND NOT RONDEL_INSTRUMENTED AND NOT CMAKE_CROSSCOMPILING)
  rondel_compile_apart(math/philox_test.cc "-DRONDEL_TEST_CURAND;-isystem;${RONDEL_CURAND_INCLUDE_DIR}")
endif()

if(RONDEL_INSTRUMENTED OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()

# AVX-512's vector width and tile shapes, in portable code.
rondel_add_kernels(rondel_tests portable16 -DRONDEL_PORTABLE_LANES=16 -O1 -Wno-psabi)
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
      COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/backend/check_symbols.sh ${isa}
        "$<FILTER:$<TARGET_OBJECTS:rondel_${isa}>,EXCLUDE,pch>"
      COMMAND_EXPAND_LISTS)
  endif()
endforeach()

# The same objects as a shared library, which must export all that the command and Python call.
if(TARGET rondel_command AND TARGET _core)
  get_target_property(objects rondel SOURCES)
  add_library(rondel_shared SHARED ${objects})
  set_target_properties(rondel_shared PROPERTIES LINKER_LANGUAGE CXX)
  add_test(NAME SharedLibrary.ExportsItsInterfaceAndNoMore
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/package/check_exports.sh $<TARGET_FILE:rondel_shared>
      "$<FILTER:$<TARGET_OBJECTS:rondel_command>;$<TARGET_OBJECTS:_core>,EXCLUDE,pch>"
    COMMAND_EXPAND_LISTS)
endif()
