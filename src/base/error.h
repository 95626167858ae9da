#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "chaski/error.h"

namespace chaski {

/// Refuses bad input. The message gives the cause and what to change.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_field(std::string_view field, fmt::format_string<Args...> problem,
                             Args&&... args) {
  throw FieldError(std::string(field), fmt::format(problem, std::forward<Args>(args)...));
}

void check_flag(std::string_view flag, std::optional<int> value, int lowest, int highest);
void check_choice(std::string_view flag, std::string_view value,
                  std::initializer_list<std::string_view> choices);

/// Guards against our own mistakes, in every build type.
void ensure(bool holds, std::string_view invariant);

/// The text of the current `errno`.
std::string last_system_error();

}  // namespace chaski
