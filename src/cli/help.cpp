#include "cli/help.h"

#include <fmt/format.h>

#include "text/python_strings.h"

namespace chaski::cli {

std::string short_help(const NamedCommand& command, std::span<const FlagInfo> flags) {
  std::string help = fmt::format("{}.\n\nExamples:\n", command.summary);
  for (const std::string& example : command.examples)
    help += fmt::format("  chaski {}{}{}\n", command.name, example.empty() ? "" : " ", example);
  help += "\nCommon flags:\n";
  for (const std::string_view name : text::split(command.common_flags, " ")) {
    const FlagInfo& flag = require_flag(flags, std::string(name));
    const std::string& first = flag.names[0];
    const std::string spelling = fmt::format(
        "{}{} {}", first.size() == 2 && first != name ? first + ", " : "", name, flag.type);
    const bool has_default = flag.values == FlagInfo::Values::One && !flag.default_value.empty();
    help += fmt::format("  {:33} {}{}\n", spelling, flag.help,
                        has_default ? "; default: " + flag.default_value : "");
  }
  return help + fmt::format("\nchaski {} --help-all lists every flag.\n", command.name);
}

std::string program_help(std::span<const NamedCommand> commands) {
  std::string examples, list;
  for (const NamedCommand& command : commands) {
    if (command.name == "run" || command.name == "serve" || command.name == "plan")
      examples += fmt::format("  chaski {} {}\n", command.name, command.examples[0]);
    list += fmt::format("  {:10}{}\n", command.name, command.summary);
  }
  return fmt::format(
      "An inference engine for open language models.\n\nExamples:\n{}\nCommands:\n{}\nFlags:\n"
      "  --help     After a command, its examples and common flags\n  --version  Print the "
      "version\n",
      examples, list);
}

}  // namespace chaski::cli
