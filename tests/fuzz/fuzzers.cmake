# Included from the top, where the sources' paths and properties hold.
add_library(rondel_readers OBJECT ${reader_sources})
rondel_set_options(rondel_readers)
target_include_directories(rondel_readers PUBLIC include src)
target_link_libraries(rondel_readers PRIVATE rondel_json)

foreach(format npy safetensors)
  add_executable(fuzz_${format} tests/fuzz/${format}.cc)
  target_link_libraries(fuzz_${format} PRIVATE rondel_readers -fsanitize=fuzzer)
endforeach()
