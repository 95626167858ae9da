#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace chaski::cli {

/// A command line that does not parse.
class UsageError : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

struct GivenFlag {
  std::string name, heading, value;
};

/// Declares one command's flags. It keeps CLI11, which is slow to compile, in one file.
///
/// `names` are such as "-m,--model". When a flag is repeated the last one counts, except in lists.
class Flags {
 public:
  explicit Flags(CLI::App& command) : command_(command) {}

  /// Later flags are listed under this heading.
  void heading(std::string text) { heading_ = std::move(text); }

  /// T is int, float, double or std::string.
  template <typename T>
  void value(const std::string& names, T& target, const std::string& help);
  template <typename T>
  void value(const std::string& names, std::optional<T>& target, const std::string& help);

  /// A count of tokens as vLLM reads it: 32k is 32,000, 32K is 32,768, and auto is none.
  void length(const std::string& names, std::optional<int>& target, const std::string& help);
  /// `use` is called with the flag's value, before the command runs.
  void action(const std::string& names, const std::function<void(const std::string&)>& use,
              const std::string& help);
  void positional(const std::string& name, std::string& target, const std::string& help);
  /// A number that is 0 when the flag stands alone.
  void optional_count(const std::string& names, std::optional<int>& target,
                      const std::string& help);
  /// A word that is `alone` when the flag stands alone.
  void optional_word(const std::string& names, std::string& target, const std::string& alone,
                     const std::string& help);
  /// llama.cpp's -1 stands for none.
  void seed(const std::string& names, std::optional<std::uint64_t>& target,
            const std::string& help);
  /// A switch that asks for what is always done.
  void always(const std::string& names, const std::string& help);
  void list(const std::string& names, std::vector<std::string>& target, const std::string& help);
  void list(const std::string& names, std::vector<int>& target, const std::string& help);
  void list(const std::string& names, std::vector<double>& target, const std::string& help);
  /// A list that takes all the words up to the next flag.
  void several(const std::string& names, std::vector<std::string>& target, const std::string& help);
  /// A list whose items may also be separated by commas.
  void words(const std::string& names, std::vector<std::string>& target, const std::string& help);
  /// Fills `target` with the name and value of each flag that was given or has a default.
  void record(std::vector<std::pair<std::string, std::string>>& target);
  /// Fills `target` with each flag that was given.
  void note_given(std::vector<GivenFlag>& target);
  /// A name that starts with "!" turns it off.
  void toggle(const std::string& names, bool& target, const std::string& help);

 private:
  CLI::App& command_;
  std::string heading_ = "Options";
};

class Command {
 public:
  virtual ~Command() = default;

  virtual void declare(Flags& flags) = 0;
  virtual void run() = 0;
};

struct NamedCommand {
  std::string name;
  std::string summary;
  std::vector<std::string> examples;  ///< the words after the command's name
  std::string common_flags;           ///< with spaces between them
  std::unique_ptr<Command> (*make)();
  bool takes_model = false;  ///< its first word that belongs to no flag stands for `-m`
};

/// Runs the command that the arguments name. Returns 0, or 2 if they do not parse.
int dispatch(std::span<const NamedCommand> commands, std::vector<std::string> words);

}  // namespace chaski::cli
