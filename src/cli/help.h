#pragma once

#include <span>
#include <string>

#include "cli/command_line.h"
#include "cli/flag_info.h"

namespace chaski::cli {

/// What `chaski COMMAND --help` prints: the examples, and the common flags.
std::string short_help(const NamedCommand& command, std::span<const FlagInfo> flags);

/// What `chaski --help` prints: the first example of some commands, and a line for each command.
std::string program_help(std::span<const NamedCommand> commands);

}  // namespace chaski::cli
