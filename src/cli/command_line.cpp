#include "cli/command_line.h"

#include <charconv>

#include <CLI/CLI.hpp>

#include "base/log.h"
#include "chaski/version.h"
#include "engine/unset_values.h"

namespace chaski::cli {
namespace {

/// CLI11 would read llama.cpp's -ngl as -n gl, so such flags get a second dash. From version 2.4
/// it cannot have both -n and --n, so that is another name for --replies. It wants the words last
/// first.
std::vector<std::string> words_for(CLI::App& program, std::span<char*> arguments) {
  std::vector<std::string> words(arguments.begin(), arguments.end());
  const auto commands = program.get_subcommands(
      [&](const CLI::App* command) { return !words.empty() && command->get_name() == words[0]; });
  for (std::size_t i = 1; !commands.empty() && i < words.size(); ++i) {
    if (!words[i].starts_with('-')) continue;
    if (words[i] == "--n" || words[i].starts_with("--n=")) words[i].replace(2, 1, "replies");
    if (words[i].size() > 2 && commands[0]->get_option_no_throw("-" + words[i]) != nullptr)
      words[i].insert(0, "-");
    const CLI::Option* option = commands[0]->get_option_no_throw(words[i]);
    if (option != nullptr && option->get_items_expected_min() > 0) ++i;
  }
  return {words.rbegin(), words.rend()};
}

}  // namespace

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
template void Flags::value(const std::string&, std::optional<float>&, const std::string&);
template void Flags::value(const std::string&, std::optional<double>&, const std::string&);
template void Flags::value(const std::string&, std::optional<std::string>&, const std::string&);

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

void Flags::optional_word(const std::string& names, std::string& target, const std::string& alone,
                          const std::string& help) {
  command_.add_option(names, target, help)->expected(0, 1)->default_str(alone)->group(heading_);
}

void Flags::seed(const std::string& names, std::optional<std::uint64_t>& target,
                 const std::string& help) {
  const auto read = [&target](const CLI::results_t& words) {
    target.reset();
    if (words.back() == "-1") return true;
    const char* end = words.back().data() + words.back().size();
    const auto parsed = std::from_chars(words.back().data(), end, target.emplace());
    target = engine::seed_if_set(target);
    return parsed.ec == std::errc() && parsed.ptr == end;
  };
  command_.add_option(names, read, help)->type_name("UINT")->group(heading_);
}

void Flags::always(const std::string& names, const std::string& help) {
  command_.add_flag_callback(names, [] {}, help)->disable_flag_override()->group(heading_);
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

void Flags::list(const std::string& names, std::vector<double>& target, const std::string& help) {
  command_.add_option(names, target, help)->delimiter(',')->take_all()->group(heading_);
}

void Flags::several(const std::string& names, std::vector<std::string>& target,
                    const std::string& help) {
  command_.add_option(names, target, help)->take_all()->group(heading_);
}

void Flags::words(const std::string& names, std::vector<std::string>& target,
                  const std::string& help) {
  command_.add_option(names, target, help)
      ->delimiter(',')
      ->take_all()
      ->allow_extra_args(false)
      ->group(heading_);
}

void Flags::record(std::vector<std::pair<std::string, std::string>>& target) {
  command_.final_callback([&command = command_, &target] {
    for (const CLI::Option* option : command.get_options()) {
      const std::string value = option->empty() ? option->get_default_str()
                                                : CLI::detail::join(option->reduced_results());
      if (!value.empty()) target.emplace_back(option->get_single_name(), value);
    }
  });
}

void Flags::note_given(std::vector<std::pair<std::string, std::string>>& target) {
  command_.final_callback([&command = command_, &target] {
    for (const CLI::Option* option : command.parse_order())
      target.emplace_back(option->get_name(), option->get_group());
  });
}

void Flags::toggle(const std::string& names, bool& target, const std::string& help) {
  command_.add_flag(names, target, help)->group(heading_);
}

int run_command(std::span<const NamedCommand> commands, int argc, char** argv) {
  CLI::App program("An inference engine for open language models.", "chaski");
  program.set_version_flag("--version", fmt::format("chaski {}", kVersion));
  program.option_defaults()->take_last();
  program.require_subcommand(0, 1);
  program.get_formatter()->column_width(42);
  for (const auto& [name, summary, command] : commands) {
    Flags flags(*program.add_subcommand(name, summary));
    command->declare(flags);
  }

  std::string problem = "name a command";
  try {
    program.parse(words_for(program, {argv + 1, argv + argc}));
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
