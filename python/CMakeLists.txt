find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_DOMAIN rondel NOSTRIP NB_SUPPRESS_WARNINGS 
  src/elements.cc src/graph.cc src/io.cc src/model.cc src/module.cc src/random.cc src/rnn.cc src/storage.cc src/tensor.cc
  src/trace.cc src/training.cc)
rondel_set_options(_core)
target_link_libraries(_core PRIVATE rondel::rondel)
# The library's symbols stay inside, so another copy of Rondel in the process cannot be mixed with it.
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
install(TARGETS _core LIBRARY DESTINATION rondel)
if(RONDEL_BUILD_CUDA)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS rondel_cuda LIBRARY DESTINATION rondel)
endif()
