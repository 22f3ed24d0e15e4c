rondel_find_headers(cli11
  HEADER CLI/CLI.hpp APT libcli11-dev GIT https://github.com/CLIUtils/CLI11.git TAG v2.1.2 FOLDER include)

find_path(RONDEL_KISSFFT_INCLUDE_DIR kissfft.hh PATH_SUFFIXES kissfft)
find_library(RONDEL_SNDFILE sndfile)
find_library(RONDEL_CSV NAMES libcsv.a csv)
if(NOT RONDEL_KISSFFT_INCLUDE_DIR OR NOT RONDEL_SNDFILE OR NOT RONDEL_CSV)
  message(FATAL_ERROR "The rondel command needs libsndfile, libcsv and KISS FFT. Run\n"
    "  sudo apt install libsndfile1-dev libcsv-dev libkissfft-dev\n"
    "or leave the command out with -DRONDEL_BUILD_COMMAND=OFF (for pip, -Ccmake.define.RONDEL_BUILD_COMMAND=OFF).")
endif()

add_executable(rondel_command main.cc)
set_property(SOURCE main.cc PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
rondel_add_folder(rondel_command cli -O2 audio bench characters chart convert dates demo forecast inputs inspect outputs
  profile progress rows run series setup spectra table text training)
rondel_set_options(rondel_command)
target_include_directories(rondel_command SYSTEM PRIVATE ${RONDEL_KISSFFT_INCLUDE_DIR})
target_link_libraries(rondel_command PRIVATE rondel::rondel rondel_cli11 rondel_json rondel_xxhash ${RONDEL_SNDFILE} ${RONDEL_CSV})
set_target_properties(rondel_command PROPERTIES OUTPUT_NAME rondel)
install(TARGETS rondel_command DESTINATION $<IF:$<BOOL:${SKBUILD}>,${SKBUILD_SCRIPTS_DIR},${CMAKE_INSTALL_BINDIR}>)
