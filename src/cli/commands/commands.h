#pragma once

#include <memory>
#include <vector>

#include "cli/command_line.h"

namespace chaski::cli {

/// In the order of the program's help.
std::vector<NamedCommand> all_commands();

std::unique_ptr<Command> run_command();
std::unique_ptr<Command> pull_command();
std::unique_ptr<Command> list_command();
std::unique_ptr<Command> remove_command();
std::unique_ptr<Command> generate_command();
std::unique_ptr<Command> chat_command();
std::unique_ptr<Command> embed_command();
std::unique_ptr<Command> serve_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> eval_command();
std::unique_ptr<Command> convert_command();
std::unique_ptr<Command> train_command();
std::unique_ptr<Command> plan_command();
std::unique_ptr<Command> tokenize_command();
std::unique_ptr<Command> inspect_command();

}  // namespace chaski::cli
