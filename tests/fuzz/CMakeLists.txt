# The linters read them too.
set(fuzzers gguf jinja pickle regex reply requests safetensors schema sentencepiece tensors tokenizer)
if(NOT CHASKI_FUZZERS AND NOT CHASKI_LINT)
  return()
endif()

add_library(fuzzing STATIC entry.cpp exercise.cpp routes.cpp)
target_include_directories(fuzzing PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzzing PUBLIC chaski_server)
if(NOT CHASKI_FUZZERS)
  list(TRANSFORM fuzzers APPEND .cpp)
  target_sources(fuzzing PRIVATE ${fuzzers})
  return()
endif()

# Only the parsers guide the search: counting the kernels' branches would just slow it.
foreach(folder base text reply tokenizer chat grammar checkpoint model server)
  target_compile_options(chaski_${folder} PRIVATE
    -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
endforeach()
foreach(name IN LISTS fuzzers)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzzing)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
