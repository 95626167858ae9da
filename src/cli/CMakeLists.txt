find_package(CLI11 2.1 REQUIRED)
pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET libedit)

add_executable(chaski)
chaski_sources(chaski)
target_link_libraries(chaski PRIVATE chaski_bench chaski_convert chaski_eval chaski_plan chaski_server
                                     CLI11::CLI11 PkgConfig::EDIT PkgConfig::YAML)
get_property(modules GLOBAL PROPERTY chaski_modules)
add_custom_target(program DEPENDS chaski ${modules})
list(REMOVE_ITEM modules chaski_cuda)
add_custom_target(program_without_cuda DEPENDS chaski ${modules})
set_target_properties(chaski PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
