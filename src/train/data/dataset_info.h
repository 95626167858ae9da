#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace chaski::train {

/// Where a data set is, and what its records call their parts.
struct DatasetInfo {
  enum class Formatting { Any, Alpaca, Turns };

  std::filesystem::path path;  ///< a file, or a folder of them
  Formatting formatting = Formatting::Any;
  /// The record's key, by LLaMA-Factory's name for the column.
  std::map<std::string, std::string> columns;
  std::string role_tag, content_tag;
  /// ShareGPT's name for a role, by the record's.
  std::map<std::string, std::string> roles;
  std::optional<int> num_samples;
};

/// Reads the entry `name` of the folder's dataset_info.json.
DatasetInfo find_dataset(const std::filesystem::path& folder, const std::string& name);

}  // namespace chaski::train
