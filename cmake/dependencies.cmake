# Header-only dependencies: the system's, or else a pinned release fetched with git.

include(FetchContent)

# Defines the interface target rondel_<name>. FETCHCONTENT_SOURCE_DIR_<NAME> names a copy to use instead.
#   PACKAGE, TARGET  its CMake package and the target in it; or HEADER, for a library that installs none
#   FOLDER           where its repository keeps the headers, if not at the top
function(rondel_header_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PACKAGE;TARGET;HEADER;APT;GIT;TAG;FOLDER" "")
  string(TOUPPER ${name} upper)
  set(headers "")
  if(FETCHCONTENT_SOURCE_DIR_${upper})
    # FetchContent takes that copy.
  elseif(arg_HEADER)
    find_path(RONDEL_${upper}_INCLUDE_DIR ${arg_HEADER})
    set(headers ${RONDEL_${upper}_INCLUDE_DIR})
  else()
    find_package(${arg_PACKAGE} CONFIG QUIET)
    if(TARGET ${arg_TARGET})
      # Only its headers: Rondel links no library but the C++ runtime.
      set(headers $<TARGET_PROPERTY:${arg_TARGET},INTERFACE_INCLUDE_DIRECTORIES>)
    endif()
  endif()

  if(NOT headers)
    if(NOT FETCHCONTENT_SOURCE_DIR_${upper})
      message(NOTICE "Fetching ${arg_GIT}. To build without a network: sudo apt install ${arg_APT}")
    endif()
    # SOURCE_SUBDIR names no folder, so the dependency's own build is not run.
    FetchContent_Declare(${name} GIT_REPOSITORY ${arg_GIT} GIT_TAG ${arg_TAG} GIT_SHALLOW ON SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    get_filename_component(headers ${${name}_SOURCE_DIR}/${arg_FOLDER} ABSOLUTE)
    if(NOT EXISTS ${headers})
      message(FATAL_ERROR "Rondel needs ${name}. Run\n  sudo apt install ${arg_APT}")
    endif()
  endif()
  add_library(rondel_${name} INTERFACE)
  target_include_directories(rondel_${name} SYSTEM INTERFACE ${headers})
endfunction()
