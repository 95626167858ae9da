#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "base/log.h"
#include "chaski/version.h"

namespace chaski::cli {

template <typename T>
void Flags::value(const std::string& names, T& target, const std::string& help) {
  CLI::Option* option = command_.add_option(names, target, help)->group(heading_);
  if (target != T{}) option->default_str(fmt::format("{}", target));
}

template <typename T>
void Flags::value(const std::string& names, std::optional<T>& target, const std::string& help) {
  command_.add_option_function<T>(
              names, [&target](const T& value) { target = value; }, help)
      ->group(heading_);
}

template void Flags::value(const std::string&, int&, const std::string&);
template void Flags::value(const std::string&, double&, const std::string&);
template void Flags::value(const std::string&, std::string&, const std::string&);
template void Flags::value(const std::string&, std::optional<int>&, const std::string&);
template void Flags::value(const std::string&, std::optional<std::uint64_t>&, const std::string&);
template void Flags::value(const std::string&, std::optional<float>&, const std::string&);

void Flags::positional(const std::string& name, std::string& target, const std::string& help) {
  command_.add_option(name, target, help);
}

void Flags::optional_count(const std::string& names, std::optional<int>& target,
                           const std::string& help) {
  command_.add_option_function<int>(
              names, [&target](int value) { target = value; }, help)
      ->expected(0, 1)
      ->default_str("0")
      ->group(heading_);
}

void Flags::list(const std::string& names, std::vector<std::string>& target,
                 const std::string& help) {
  // Taken one at a time, so that CLI11 reads no "[a,b]" or "{}" in a user's text as a list.
  command_.add_option(names, CLI::callback_t([](const CLI::results_t&) { return true; }), help)
      ->each([&target](const std::string& value) { target.push_back(value); })
      ->type_name("TEXT")
      ->take_all()
      ->group(heading_);
}

void Flags::list(const std::string& names, std::vector<int>& target, const std::string& help) {
  command_.add_option(names, target, help)->delimiter(',')->take_all()->group(heading_);
}

void Flags::toggle(const std::string& names, bool& target, const std::string& help) {
  command_.add_flag(names, target, help)->group(heading_);
}

int run_command(std::span<const NamedCommand> commands, int argc, char** argv) {
  CLI::App program("An inference engine for Llama-family models.", "chaski");
  program.set_version_flag("--version", fmt::format("chaski {}", kVersion));
  // Flags that config files could set may not share a letter, as -n and --n do.
  program.option_defaults()->take_last()->configurable(false);
  program.require_subcommand(0, 1);
  program.get_formatter()->column_width(42);
  for (const auto& [name, summary, command] : commands) {
    Flags flags(*program.add_subcommand(name, summary));
    command->declare(flags);
  }

  std::string problem = "name a command";
  try {
    program.parse(argc, argv);
    for (const auto& [name, summary, command] : commands) {
      if (!program.got_subcommand(name)) continue;
      command->run();
      return 0;
    }
  } catch (const CLI::Success& request) {
    return program.exit(request);
  } catch (const CLI::ParseError& error) {
    problem = error.what();
  }
  const std::vector<CLI::App*> chosen = program.get_subcommands();
  write_log_line("error: ", fmt::format("{}; see chaski {}--help", problem,
                                        chosen.empty() ? "" : chosen[0]->get_name() + " "));
  return 2;
}

}  // namespace chaski::cli
