find_package(CLI11 2.1 REQUIRED)

add_executable(chaski bench.cpp command_line.cpp common_flags.cpp generate.cpp inspect.cpp main.cpp
                      output.cpp prompts.cpp reply_printer.cpp tokenize.cpp)
target_link_libraries(chaski PRIVATE chaski_bench CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(chaski PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
