#include "cli/arguments.h"

#include <array>
#include <cctype>
#include <filesystem>

#include "base/strings.h"
#include "cli/config_file.h"

namespace chaski::cli {
namespace {

/// A flag with its values, or else one word that belongs to no flag.
struct Argument {
  const FlagInfo* flag = nullptr;
  std::vector<std::string> words;
  bool follows_a_served_name = false;

  bool is(std::string_view name) const { return flag != nullptr && flag->is(name); }
};

bool looks_like_a_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

/// -q is --quiet here, and --quantization in vLLM. The word after it tells which is meant.
bool names_a_quantization(const std::string& word) {
  constexpr auto kStarts =
      std::to_array<std::string_view>({"awq",   "gptq",  "fp8",      "w4a16",
                                       "w8a16", "gguf",  "marlin",   "compressed-tensors",
                                       "mxfp4", "nvfp4", "modelopt", "bitsandbytes",
                                       "f16",   "bf16",  "f32",      "q2_",
                                       "q3_",   "q4_",   "q5_",      "q6_",
                                       "q8_"});
  const std::string name = to_lower(word);
  std::error_code ignored;
  return std::ranges::any_of(kStarts, [&](auto start) { return name.starts_with(start); }) &&
         word.find('/') == std::string::npos && !std::filesystem::exists(word, ignored);
}

/// The flag that `word` starts, without the values that follow it.
Argument flag_in(const std::string& word, std::span<const FlagInfo> flags) {
  if (word == "--help=all") return {find_flag(flags, "--help-all"), {"--help-all"}};
  std::string name = word.substr(0, word.find('='));
  const std::string value = word.substr(name.size());
  std::ranges::replace(name, '_', '-');
  // From version 2.4, CLI11 cannot have both -n and --n.
  if (name == "--n") name = "--replies";
  const bool has_one_dash = name[1] != '-';
  // CLI11 would read llama.cpp's -ngl as -n gl.
  if (has_one_dash && name.size() > 2 && find_flag(flags, "-" + name) != nullptr) {
    name.insert(0, "-");
  } else if (const FlagInfo* flag = find_flag(flags, name.substr(0, 2));
             has_one_dash && flag != nullptr && !flag->is("--help")) {
    return {flag, {word}};  // A short flag may have its value joined, as in -n32.
  }
  return {&require_flag(flags, name), {name + value}};
}

std::vector<Argument> split_arguments(std::span<const std::string> words,
                                      std::span<const FlagInfo> flags) {
  using Values = FlagInfo::Values;
  std::vector<Argument> arguments;
  for (std::size_t i = 0; i < words.size();) {
    std::string word = words[i++];
    if (word == "--") {
      while (i < words.size()) arguments.push_back({nullptr, {words[i++]}});
    } else if (!looks_like_a_flag(word)) {
      const bool follows = !arguments.empty() && (arguments.back().is("--served-model-name") ||
                                                  arguments.back().follows_a_served_name);
      arguments.push_back({nullptr, {word}, follows});
    } else {
      if (word == "-q" && i < words.size() && names_a_quantization(words[i]) &&
          find_flag(flags, "--quantization") != nullptr)
        word = "--quantization";
      Argument& argument = arguments.emplace_back(flag_in(word, flags));
      const Values values = argument.flag->values;
      const bool has_value = !argument.flag->is(argument.words[0]);
      const auto value_follows = [&] { return i < words.size() && !looks_like_a_flag(words[i]); };
      if (!has_value && values != Values::None && i < words.size() &&
          (values != Values::Optional || value_follows()))
        argument.words.push_back(words[i++]);
      while (values == Values::Several && value_follows()) argument.words.push_back(words[i++]);
    }
  }
  return arguments;
}

bool has_flag(const std::vector<Argument>& arguments, std::string_view name) {
  return std::ranges::any_of(arguments, [&](const Argument& one) { return one.is(name); });
}

void give_to(std::string_view name, Argument& word, std::span<const FlagInfo> flags) {
  word = {find_flag(flags, name), {std::string(name), word.words[0]}};
}

/// The settings of each --config, for the flags that the command line leaves out.
void add_config(std::vector<Argument>& arguments, std::span<const FlagInfo> flags) {
  const std::vector<Argument> given = arguments;
  for (const Argument& config : given) {
    if (!config.is("--config") || config.words.back() == "--config") continue;
    const std::string& word = config.words.back();
    const std::string path = config.words.size() > 1 ? word : word.substr(word.find('=') + 1);
    for (ConfigSetting& setting : read_config_file(path, flags)) {
      if (!has_flag(given, setting.flag->names[0]))
        arguments.push_back({setting.flag, std::move(setting.words)});
    }
  }
}

}  // namespace

std::vector<std::string> plain_arguments(std::span<const std::string> words,
                                         std::span<const FlagInfo> flags, bool takes_model) {
  std::vector<Argument> arguments = split_arguments(words, flags);
  const auto lacks_model = [&] { return takes_model && !has_flag(arguments, "--model"); };
  for (Argument& argument : arguments) {
    if (argument.flag == nullptr && !argument.follows_a_served_name && lacks_model())
      give_to("--model", argument, flags);
  }
  add_config(arguments, flags);
  // With no model elsewhere, the last word after --served-model-name is the model.
  for (std::size_t index = arguments.size(); index-- > 0;) {
    if (arguments[index].follows_a_served_name && takes_model)
      give_to(lacks_model() ? "--model" : "--served-model-name", arguments[index], flags);
  }
  // CLI11 would read a positional "[a,b]" as a list, so run's question becomes a flag.
  for (Argument& argument : arguments) {
    if (argument.flag == nullptr && find_flag(flags, "--question") != nullptr)
      give_to("--question", argument, flags);
  }

  std::vector<std::string> plain, positional;
  for (const Argument& argument : arguments) {
    std::vector<std::string>& part = argument.flag != nullptr ? plain : positional;
    part.insert(part.end(), argument.words.begin(), argument.words.end());
  }
  // Words go first, where no list can take them, unless they would pass for flags there.
  const bool needs_mark = std::ranges::any_of(positional, looks_like_a_flag);
  if (needs_mark) plain.emplace_back("--");
  plain.insert(needs_mark ? plain.end() : plain.begin(), positional.begin(), positional.end());
  return plain;
}

}  // namespace chaski::cli
