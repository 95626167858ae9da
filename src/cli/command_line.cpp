#include "cli/command_line.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include <CLI/CLI.hpp>

#include "base/log.h"
#include "base/nearest.h"
#include "chaski/version.h"
#include "cli/arguments.h"
#include "cli/help.h"
#include "cli/output.h"
#include "engine/unset_values.h"

namespace chaski::cli {
namespace {

std::vector<FlagInfo> flags_of(const CLI::App& command) {
  using enum FlagInfo::Values;
  std::vector<FlagInfo> flags;
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_positional()) continue;
    FlagInfo& flag = flags.emplace_back();
    for (const std::string& name : option->get_snames()) flag.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) flag.names.push_back("--" + name);
    flag.values = option->get_items_expected_max() == 0   ? None
                  : option->get_items_expected_min() == 0 ? Optional
                  : option->get_allow_extra_args()        ? Several
                                                          : One;
    if (flag.values != None) flag.type = option->get_type_name();
    flag.default_value = option->get_default_str();
    flag.help = option->get_description();
  }
  return flags;
}

std::optional<int> read_length(const std::string& text) {
  constexpr std::string_view kSuffixes = "kKmM";
  constexpr std::array kFactors = {1e3, 1024.0, 1e6, 1024.0 * 1024};
  const std::size_t suffix = text.empty() ? std::string_view::npos : kSuffixes.find(text.back());
  const bool has_suffix = suffix != std::string_view::npos;
  const char* end = text.data() + text.size() - (has_suffix ? 1 : 0);
  double number = 0;
  const auto parsed = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  if (has_suffix) number = std::round(number * kFactors[suffix]);
  const bool is_whole =
      std::abs(number) <= std::numeric_limits<int>::max() && number == std::floor(number);
  if (parsed.ec != std::errc() || parsed.ptr != end || !is_whole) return std::nullopt;
  return static_cast<int>(number);
}

void run_named(const NamedCommand& named, std::span<const std::string> words) {
  CLI::App parser(named.summary, "chaski " + named.name);
  parser.set_help_flag("-h,--help", "Print examples and the common flags");
  parser.set_help_all_flag("--help-all", "Print every flag");
  parser.option_defaults()->take_last();
  parser.get_formatter()->column_width(42);
  const std::unique_ptr<Command> command = named.make();
  Flags declared(parser);
  command->declare(declared);
  const std::vector<FlagInfo> flags = flags_of(parser);
  const std::vector<std::string> plain = plain_arguments(words, flags, named.takes_model);
  try {
    parser.parse(
        std::vector<std::string>(plain.rbegin(), plain.rend()));  // It wants the last first.
  } catch (const CLI::CallForHelp&) {
    return print(short_help(named, flags));
  } catch (const CLI::CallForAllHelp&) {
    return print(parser.help());
  } catch (const CLI::ExtrasError&) {
    throw UsageError(fmt::format("\"{:.100}\" was not expected; {}quote a text that has spaces",
                                 parser.remaining().front(),
                                 named.takes_model ? "name the model once, and " : ""));
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  command->run();
}

const NamedCommand& command_named(std::span<const NamedCommand> commands, const std::string& name) {
  std::vector<std::string_view> known;
  for (const NamedCommand& command : commands) {
    if (command.name == name) return command;
    known.push_back(command.name);
  }
  if (name.empty() || name.starts_with('-')) throw UsageError("name a command first");
  throw UsageError(fmt::format("there is no command {:.100}; the nearest are {}", name,
                               nearest_names(name, known)));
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

void Flags::length(const std::string& names, std::optional<int>& target, const std::string& help) {
  const auto read = [&target](const CLI::results_t& words) {
    target = read_length(words.back());
    return target || words.back() == "auto";
  };
  command_.add_option(names, read, help)->type_name("INT")->group(heading_);
}

void Flags::action(const std::string& names, const std::function<void(const std::string&)>& use,
                   const std::string& help) {
  command_.add_option_function<std::string>(names, use, help)->group(heading_);
}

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

void Flags::note_given(std::vector<GivenFlag>& target) {
  command_.final_callback([&command = command_, &target] {
    for (const CLI::Option* option : command.get_options()) {
      if (option->empty()) continue;
      target.push_back(
          {option->get_name(), option->get_group(), CLI::detail::join(option->reduced_results())});
    }
  });
}

void Flags::toggle(const std::string& names, bool& target, const std::string& help) {
  command_.add_flag(names, target, help)->group(heading_);
}

int dispatch(std::span<const NamedCommand> commands, std::vector<std::string> words) {
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const std::string first = words.empty() ? "" : words[0];
  std::string help = "chaski --help";
  try {
    if (first == "--version") {
      print(fmt::format("chaski {}\n", kVersion));
    } else if (first == "-h" || first == "--help" || first == "--help-all") {
      print(program_help(commands));
    } else {
      const NamedCommand& command = command_named(commands, first);
      help = fmt::format("chaski {} --help", first);
      run_named(command, std::span(words).subspan(1));
    }
  } catch (const UsageError& error) {
    write_log_line("error: ", fmt::format("{}; see {}", error.what(), help));
    return 2;
  }
  return 0;
}

}  // namespace chaski::cli
