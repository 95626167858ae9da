#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "cli/flag_info.h"

namespace chaski::cli {

struct ConfigSetting {
  const FlagInfo* flag;
  std::vector<std::string> words;  ///< as they would stand on the command line
};

/// vLLM's `--config`: a YAML file whose keys are flags without their dashes. A list repeats its
/// flag, and a map is given as JSON.
std::vector<ConfigSetting> read_config_file(const std::filesystem::path& path,
                                            std::span<const FlagInfo> flags);

}  // namespace chaski::cli
