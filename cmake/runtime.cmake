# Makes the target `rondel` the runtime: the same sources, without training and saving, and compiled for size.

set_target_properties(rondel PROPERTIES OUTPUT_NAME rondel_runtime EXPORT_NAME runtime)

# A shared runtime exports only the C API, and is optimised as a whole. With a static one the program's own link
# drops what it does not use.
if(APPLE)
  set(drop_unused LINKER:-dead_strip)
else()
  set(drop_unused LINKER:--gc-sections)
endif()
if(NOT BUILD_SHARED_LIBS)
  target_link_options(rondel INTERFACE ${drop_unused})
elseif(APPLE)
  target_link_options(rondel PRIVATE ${drop_unused} "LINKER:-exported_symbol,_rondel_*")
elseif(NOT WIN32)
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: rondel_*; local: *; };")
  target_link_options(rondel PRIVATE ${drop_unused} -Os LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
  set_target_properties(rondel PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
endif()
