# The library, its headers, and the files behind find_package(rondel).

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rondel)
install(TARGETS rondel EXPORT rondel-targets)
if(RONDEL_BUILD_CUDA)
  install(TARGETS rondel_cuda EXPORT rondel-targets)
endif()
if(RONDEL_RUNTIME_ONLY)
  install(FILES include/rondel/rondel.h include/rondel/export.h include/rondel/version.h
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rondel)
else()
  install(DIRECTORY include/rondel TYPE INCLUDE PATTERN internal EXCLUDE)
endif()
install(EXPORT rondel-targets NAMESPACE rondel:: DESTINATION ${package_dir})
write_basic_package_version_file(rondel-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/rondel-config.cmake ${PROJECT_BINARY_DIR}/rondel-config-version.cmake DESTINATION ${package_dir})

# For a C program with no CMake. A static library needs the C++ runtime, so that is not left to --static.
get_target_property(name rondel OUTPUT_NAME)
if(NOT name)
  set(name rondel)
endif()
set(libraries "")
if(APPLE AND NOT BUILD_SHARED_LIBS)
  set(libraries "-lc++ -Wl,-dead_strip")
elseif(NOT BUILD_SHARED_LIBS)
  list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE loader)
  set(libraries "-lstdc++ -lm -pthread ${loader} -Wl,--gc-sections")
endif()
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rondel.pc.in rondel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rondel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
