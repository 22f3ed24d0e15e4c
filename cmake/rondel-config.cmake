include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/rondel-targets.cmake)
# The whole library has all that the runtime has.
if(NOT TARGET rondel::runtime)
  add_library(rondel::runtime ALIAS rondel::rondel)
endif()
