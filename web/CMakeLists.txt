# The package for Node and browsers, in <build>/package. It has two modules, which differ in their multiply-adds.

file(STRINGS rondel.js calls REGEX "\\.rondel_[a-z_]+\\(")
string(REGEX MATCHALL "rondel_[a-z_]+" exports "${calls}")
list(REMOVE_DUPLICATES exports)
list(TRANSFORM exports PREPEND _)
list(JOIN exports , exports)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS rondel.js)

find_program(RONDEL_WASM_OPT wasm-opt HINTS ${EMSCRIPTEN_ROOT_PATH}/../bin REQUIRED NO_CMAKE_FIND_ROOT_PATH)
set(features simd relaxed-simd exception-handling bulk-memory sign-ext nontrapping-float-to-int mutable-globals
  reference-types multivalue)
list(TRANSFORM features PREPEND --enable-)

set(package ${PROJECT_BINARY_DIR}/package)
foreach(variant relaxed simd128)
  add_executable(${variant} heap.cc)
  rondel_set_options(${variant})
  set(RONDEL_KERNELS_SUFFIX _${variant})
  rondel_add_kernels(${variant} wasm -DRONDEL_PORTABLE_LANES=4 $<$<STREQUAL:${variant},relaxed>:-mrelaxed-simd>)
  target_link_libraries(${variant} PRIVATE rondel::runtime)
  # No JavaScript is generated. rondel.js is the glue, as it must also work in an AudioWorklet.
  target_link_options(${variant} PRIVATE -O1 -fwasm-exceptions -sSUPPORT_LONGJMP=0 --no-entry -sSTANDALONE_WASM -sALLOW_MEMORY_GROWTH
    -sSTACK_SIZE=2MB -sINITIAL_MEMORY=8MB -sEXPORTED_FUNCTIONS=_malloc,_free,${exports})
  # Above -O1 Emscripten would run wasm-opt itself, with options that only its own version of that has.
  add_custom_command(TARGET ${variant} POST_BUILD COMMAND ${RONDEL_WASM_OPT} -Oz --strip-debug --strip-producers
    ${features}
    $<TARGET_FILE:${variant}> -o $<TARGET_FILE:${variant}>)
  set_target_properties(${variant} PROPERTIES SUFFIX .wasm RUNTIME_OUTPUT_DIRECTORY ${package})
endforeach()

configure_file(package.json.in ${package}/package.json @ONLY)
foreach(file rondel.js rondel.d.ts processor.js ../LICENSE)
  configure_file(${file} ${package} COPYONLY)
endforeach()
