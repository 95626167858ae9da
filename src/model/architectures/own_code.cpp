#include "model/architectures/own_code.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "base/strings.h"
#include "base/system/files.h"

namespace chaski::model {

std::string text_beside(const checkpoint::Checkpoint& checkpoint, std::string_view file) {
  const std::filesystem::path path = checkpoint.path / file;
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) ? read_file(path) : "";
}

std::string mapped_classes(const Fields& config) {
  const std::optional<Fields> map = config.child("auto_map");
  if (!map) return "";
  std::string classes;
  for (const char* key : {"AutoConfig", "AutoModel", "AutoModelForCausalLM"})
    classes += map->get<std::string>(key, "") + " ";
  return classes;
}

std::string maker_repositories(const Fields& config, std::string_view maker) {
  // A class from another repository is written "owner/name--module.Class".
  std::istringstream names(
      to_lower(mapped_classes(config) + config.get<std::string>("_name_or_path", "")));
  std::string repositories;
  for (std::string name; names >> name;) {
    if (name.starts_with(std::string(maker) + "/") && std::ranges::count(name, '/') == 1)
      repositories += name.substr(0, name.find("--")) + " ";
  }
  return repositories;
}

}  // namespace chaski::model
