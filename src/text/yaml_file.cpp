#include "text/yaml_file.h"

#include "base/error.h"
#include "text/text_file.h"

namespace chaski::text {

std::vector<YAML::Node> read_yaml_file(const std::filesystem::path& path) {
  try {
    return YAML::LoadAll(read_text_file(path));
  } catch (const YAML::Exception& error) {
    fail("{} line {}: {}", path.string(), error.mark.line + 1, error.msg);
  }
}

}  // namespace chaski::text
