#pragma once

#include <filesystem>
#include <string>

namespace chaski {

/// For a process that is not the program, such as Python: where the program is.
void set_program_folder(std::filesystem::path folder);

/// libchaski_NAME.so, beside the program.
std::filesystem::path module_path(const std::string& name);

/// The address of `symbol` in that module, which stays loaded.
void* find_in_module(const std::string& name, const char* symbol);

}  // namespace chaski
