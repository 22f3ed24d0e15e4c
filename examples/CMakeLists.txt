# Also a project of its own, against an installed Rondel: cmake -S examples -B build/examples
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET rondel::rondel)
  project(rondel_examples LANGUAGES CXX)
  find_package(rondel REQUIRED)
endif()

foreach(example classify minimal stream)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE rondel::rondel)
  # The examples' own arithmetic is then as reproducible as the library's.
  target_compile_options(${example} PRIVATE -ffp-contract=off)
endforeach()

# A C program is linked as C++, so its project has both languages.
enable_language(C)
add_executable(stream_c stream.c)
target_link_libraries(stream_c PRIVATE rondel::rondel)
