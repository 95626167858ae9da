#pragma once

#include <filesystem>
#include <vector>

#include <yaml-cpp/yaml.h>

namespace chaski::text {

/// The documents of a YAML file. A syntax error is reported with the file's name and the line.
std::vector<YAML::Node> read_yaml_file(const std::filesystem::path& path);

}  // namespace chaski::text
