find_package(CLI11 2.1 REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)

add_executable(chaski
  bench.cpp chat.cpp command_line.cpp common_flags.cpp convert.cpp decoding_flags.cpp
  eval.cpp generate.cpp input_files.cpp inspect.cpp
  line_reader.cpp llama_cpp_flags.cpp main.cpp output.cpp plan.cpp prompts.cpp reply_printer.cpp
  serve.cpp tokenize.cpp vllm_flags.cpp)
target_link_libraries(chaski PRIVATE chaski_bench chaski_convert chaski_eval chaski_plan chaski_server
                                     CLI11::CLI11 PkgConfig::EDIT)
get_property(modules GLOBAL PROPERTY chaski_modules)
add_custom_target(program DEPENDS chaski ${modules})
set_target_properties(chaski PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
