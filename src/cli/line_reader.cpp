#include "cli/line_reader.h"

#include <clocale>
#include <cstdlib>
#include <iostream>
#include <memory>

#include <editline/readline.h>
#include <poll.h>
#include <unistd.h>

namespace chaski::cli {

std::optional<std::string> read_line(const char* prompt) {
  if (isatty(STDIN_FILENO) == 0) {
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    return line.starts_with("\uFEFF") ? line.substr(3) : line;
  }
  // libedit drops what its locale cannot spell, and prompts are UTF-8 in any case.
  std::setlocale(LC_CTYPE, "C.UTF-8");
  rl_outstream = stderr;
  const std::unique_ptr<char, void (*)(void*)> line(readline(prompt), std::free);
  if (!line) return std::nullopt;
  if (*line != '\0') add_history(line.get());
  return line.get();
}

bool is_pasting() {
  constexpr int kWaitMilliseconds = 20;
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return isatty(STDIN_FILENO) != 0 && poll(&input, 1, kWaitMilliseconds) > 0 &&
         input.revents == POLLIN;
}

}  // namespace chaski::cli
