# The libraries behind the command's readers of files, which the fuzzers also link.
include_guard(GLOBAL)

rondel_header_library(date HEADER date/date.h
  APT libhowardhinnant-date-dev GIT https://github.com/HowardHinnant/date.git TAG v3.0.1 FOLDER include)

set(libraries "")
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
