#include "cli/flag_info.h"

#include <fmt/format.h>

#include "base/nearest.h"
#include "cli/command_line.h"

namespace chaski::cli {

const FlagInfo& require_flag(std::span<const FlagInfo> flags, const std::string& name,
                             std::string_view place) {
  if (const FlagInfo* flag = find_flag(flags, name)) return *flag;
  std::vector<std::string_view> known;
  for (const FlagInfo& flag : flags)
    known.insert(known.end(), flag.names.begin(), flag.names.end());
  throw UsageError(fmt::format("{}there is no flag {:.100}; the nearest are {}", place, name,
                               nearest_names(name, known)));
}

}  // namespace chaski::cli
