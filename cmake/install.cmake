# The library, its headers, and the files behind find_package(rondel).

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rondel)
install(TARGETS rondel EXPORT rondel-targets)
if(RONDEL_BUILD_CUDA)
  install(TARGETS rondel_cuda EXPORT rondel-targets)
endif()
install(DIRECTORY include/rondel TYPE INCLUDE PATTERN internal EXCLUDE)
install(EXPORT rondel-targets NAMESPACE rondel:: DESTINATION ${package_dir})
write_basic_package_version_file(rondel-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/rondel-config.cmake ${PROJECT_BINARY_DIR}/rondel-config-version.cmake DESTINATION ${package_dir})
