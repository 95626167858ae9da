#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace chaski::cli {

/// What the help and the rewriting of arguments know of a declared flag.
struct FlagInfo {
  enum class Values { None, Optional, One, Several };

  std::vector<std::string> names;  ///< with their dashes
  Values values;
  std::string type, default_value, help;

  bool is(std::string_view name) const { return std::ranges::count(names, name) > 0; }
};

/// Null if no flag has the name.
inline const FlagInfo* find_flag(std::span<const FlagInfo> flags, std::string_view name) {
  const auto found = std::ranges::find_if(flags, [&](const auto& flag) { return flag.is(name); });
  return found == flags.end() ? nullptr : &*found;
}

/// Refuses a name that is no flag, and names the nearest ones. `place` starts the message.
const FlagInfo& require_flag(std::span<const FlagInfo> flags, const std::string& name,
                             std::string_view place = "");

}  // namespace chaski::cli
