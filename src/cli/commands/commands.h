#pragma once

#include <memory>

#include "cli/command_line.h"

namespace chaski::cli {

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
