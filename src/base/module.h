#pragma once

#include <string>

namespace chaski {

/// The address of `symbol` in libchaski_NAME.so, which is beside the program and stays loaded.
void* find_in_module(const std::string& name, const char* symbol);

}  // namespace chaski
