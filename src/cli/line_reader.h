#pragma once

#include <optional>
#include <string>

namespace chaski::cli {

/// A line of standard input, with editing and history on a terminal. Nothing at the end of input.
std::optional<std::string> read_line(const char* prompt);

/// Whether more input reached a terminal with the last line, as the lines of a paste do.
bool is_pasting();

}  // namespace chaski::cli
