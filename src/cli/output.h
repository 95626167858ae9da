#pragma once

#include <string_view>

namespace chaski::cli {

/// Writes to standard output at once, and fails if it cannot.
void print(std::string_view text);

}  // namespace chaski::cli
