#include "base/error.h"

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <system_error>

#include <fmt/ranges.h>

namespace chaski {

void check_flag(std::string_view flag, std::optional<int> value, int lowest, int highest) {
  if (value && (*value < lowest || *value > highest)) {
    fail("{} should be between {} and {}, not {}", flag, lowest, highest, *value);
  }
}

void check_choice(std::string_view flag, std::string_view value,
                  std::initializer_list<std::string_view> choices) {
  if (std::ranges::count(choices, value) == 0) {
    fail("{} {} is not known; use one of {}", flag, value, fmt::join(choices, ", "));
  }
}

void ensure(bool holds, std::string_view invariant) {
  if (!holds) throw std::logic_error(fmt::format("broken invariant: {}", invariant));
}

std::string last_system_error() {
  return std::generic_category().message(errno);
}

}  // namespace chaski
