find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
nanobind_add_module(_core NB_DOMAIN rondel STABLE_ABI NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
rondel_set_options(_core)
rondel_compile_quickly(_core -Os)
target_link_libraries(_core PRIVATE rondel::rondel)
# The library's symbols stay inside, so another copy of Rondel in the process cannot be mixed with it.
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
install(TARGETS _core LIBRARY DESTINATION rondel COMPONENT python EXCLUDE_FROM_ALL)
if(RONDEL_BUILD_CUDA)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS rondel_cuda LIBRARY DESTINATION rondel COMPONENT python EXCLUDE_FROM_ALL)
endif()
