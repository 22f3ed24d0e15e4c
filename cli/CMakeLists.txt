rondel_header_library(cli11 PACKAGE CLI11 TARGET CLI11::CLI11
  APT libcli11-dev GIT https://github.com/CLIUtils/CLI11.git TAG v2.1.2 FOLDER include)
rondel_header_library(date HEADER date/date.h
  APT libhowardhinnant-date-dev GIT https://github.com/HowardHinnant/date.git TAG v3.0.1 FOLDER include)

set(libraries "")
set(RONDEL_COMMAND_LIBRARIES "" CACHE STRING "More libraries for the command, such as those that a static libsndfile needs")
foreach(name sndfile mpg123 ogg soxr csv utf8proc)
  find_library(RONDEL_LIBRARY_${name} ${name})
  list(APPEND libraries ${RONDEL_LIBRARY_${name}})
endforeach()
if(libraries MATCHES NOTFOUND)
  message(FATAL_ERROR "The rondel command needs libsndfile, mpg123, libogg, libsoxr, libcsv and utf8proc. Run\n"
    "  sudo apt install libsndfile1-dev libmpg123-dev libogg-dev libcsv-dev libutf8proc-dev libsoxr-dev\n"
    "or leave the command out with -DRONDEL_BUILD_COMMAND=OFF (for pip, -Ccmake.define.RONDEL_BUILD_COMMAND=OFF).")
endif()

find_path(RONDEL_SNDFILE_INCLUDE_DIR sndfile.h REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/cli/system/")
if(WIN32)
  list(APPEND sources system/windows.cc)
  rondel_compile_apart(system/windows.cc "")
else()
  list(APPEND sources system/posix.cc)
endif()
add_executable(rondel_command ${sources})
rondel_set_options(rondel_command)
rondel_compile_quickly(rondel_command -O2)
# Parsing the flags takes no time to run, and long to optimise.
rondel_compile_apart(main.cc $<$<CONFIG:Release>:-O1>)
# g++ 12 warns about the date library's parser, though it is a system header.
rondel_compile_apart(csv/dates.cc $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
rondel_compile_apart(forecast/baselines.cc $<$<CONFIG:Release>:-O3>)
target_include_directories(rondel_command PRIVATE .)
target_link_libraries(rondel_command PRIVATE rondel::rondel rondel_cli11 rondel_date rondel_json rondel_xxhash ${libraries}
  ${RONDEL_COMMAND_LIBRARIES})
target_link_directories(rondel_command PRIVATE $<$<BOOL:${RONDEL_COMMAND_LIBRARIES}>:${RONDEL_SNDFILE_INCLUDE_DIR}/../lib>)
target_include_directories(rondel_command SYSTEM PRIVATE ${RONDEL_SNDFILE_INCLUDE_DIR})
set_target_properties(rondel_command PROPERTIES OUTPUT_NAME rondel)
install(TARGETS rondel_command)
if(SKBUILD)
  install(TARGETS rondel_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python EXCLUDE_FROM_ALL)
endif()
