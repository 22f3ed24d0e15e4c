# Header-only dependencies: the system's, or else a pinned release fetched with git.

include(FetchContent)

# Defines the interface target rondel_<name>. FETCHCONTENT_SOURCE_DIR_<NAME> overrides both sources.
# FOLDER is where the repository keeps its headers, if not at its top.
function(rondel_find_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;APT;GIT;TAG;FOLDER" "")
  string(TOUPPER ${name} upper)
  if(NOT FETCHCONTENT_SOURCE_DIR_${upper})
    find_path(RONDEL_${upper}_INCLUDE_DIR ${arg_HEADER})
  endif()

  if(RONDEL_${upper}_INCLUDE_DIR AND NOT FETCHCONTENT_SOURCE_DIR_${upper})
    set(headers ${RONDEL_${upper}_INCLUDE_DIR})
  else()
    string(CONCAT advice "Rondel needs ${arg_HEADER}, which is not installed and could not be fetched. Run\n"
      "  sudo apt install ${arg_APT}\n"
      "or set FETCHCONTENT_SOURCE_DIR_${upper} to a copy of ${arg_GIT}")
    # A failed download ends the run with git's message alone, so ask first whether it can work.
    if(NOT FETCHCONTENT_SOURCE_DIR_${upper} AND NOT EXISTS ${FETCHCONTENT_BASE_DIR}/${name}-src/${arg_FOLDER}/${arg_HEADER})
      find_package(Git QUIET)
      set(status "skipped")
      if(GIT_FOUND AND NOT FETCHCONTENT_FULLY_DISCONNECTED)
        execute_process(COMMAND ${GIT_EXECUTABLE} ls-remote --exit-code ${arg_GIT} ${arg_TAG}
          TIMEOUT 60 RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
      endif()
      if(NOT status EQUAL 0)
        message(FATAL_ERROR "${advice}")
      endif()
    endif()
    # SOURCE_SUBDIR names no folder, so the dependency's own build is not run.
    FetchContent_Declare(${name} GIT_REPOSITORY ${arg_GIT} GIT_TAG ${arg_TAG} GIT_SHALLOW ON SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    set(headers ${${name}_SOURCE_DIR}/${arg_FOLDER})
    if(NOT EXISTS ${headers}/${arg_HEADER})
      message(FATAL_ERROR "${advice}")
    endif()
  endif()

  # The path is given through a link to the one folder or file: naming /usr/include itself would put the host's C
  # library in front of a cross compiler's.
  string(REGEX REPLACE "/.*" "" folder ${arg_HEADER})
  set(view ${PROJECT_BINARY_DIR}/headers/${name})
  file(MAKE_DIRECTORY ${view})
  file(CREATE_LINK ${headers}/${folder} ${view}/${folder} SYMBOLIC)
  add_library(rondel_${name} INTERFACE)
  target_include_directories(rondel_${name} SYSTEM INTERFACE ${view})
endfunction()
