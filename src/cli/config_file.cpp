#include "cli/config_file.h"

#include <set>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "text/yaml_file.h"

namespace chaski::cli {
namespace {

// A YAML alias can make a map hold itself, or one value stand for millions.
constexpr int kMaxConfigValues = 1000;

Json json_of(const YAML::Node& node, const std::string& place, int& count) {
  if (++count > kMaxConfigValues) fail("{}it holds over {} values", place, kMaxConfigValues);
  if (node.IsNull()) return {};
  if (node.IsScalar()) {
    const bool is_quoted = node.Tag() == "!";
    if (bool flag = false; !is_quoted && YAML::convert<bool>::decode(node, flag)) return flag;
    const Json number = Json::parse(node.Scalar(), nullptr, /*allow_exceptions=*/false);
    return !is_quoted && number.is_number() ? number : Json(node.Scalar());
  }
  Json all = node.IsMap() ? Json::object() : Json::array();
  for (const auto& item : node) {
    if (!node.IsMap()) {
      all.push_back(json_of(item, place, count));
    } else if (!all.emplace(item.first.Scalar(), json_of(item.second, place, count)).second) {
      fail("{}{:.60} is set twice; keep one", place, item.first.Scalar());
    }
  }
  return all;
}

std::string word_of(const YAML::Node& node, const std::string& place) {
  int count = 0;
  return node.IsScalar() ? node.Scalar() : json_of(node, place, count).dump();
}

std::vector<std::string> words_of(const FlagInfo& flag, const std::string& name,
                                  const YAML::Node& value, const std::string& place) {
  if (flag.values == FlagInfo::Values::None) {
    bool is_on = false;
    if (!YAML::convert<bool>::decode(value, is_on))
      fail("{}{} should be true or false", place, name.substr(2));
    return {is_on ? name : name + "=false"};
  }
  if (!value.IsSequence()) return {name, word_of(value, place)};
  std::vector<std::string> words;
  for (const auto& item : value) words.insert(words.end(), {name, word_of(item, place)});
  return words;
}

}  // namespace

std::vector<ConfigSetting> read_config_file(const std::filesystem::path& path,
                                            std::span<const FlagInfo> flags) {
  std::vector<ConfigSetting> settings;
  std::set<const FlagInfo*> seen;
  for (const YAML::Node& document : text::read_yaml_file(path)) {
    if (!document.IsNull() && !document.IsMap())
      fail("{} should hold lines such as \"max-model-len: 4096\"", path.string());
    for (const auto& entry : document) {
      const std::string place =
          fmt::format("{} line {}: ", path.string(), entry.first.Mark().line + 1);
      std::string name = "--" + entry.first.Scalar();
      std::ranges::replace(name, '_', '-');
      const FlagInfo& flag = require_flag(flags, name, place);
      if (flag.is("--config")) fail("{}a config file cannot name another", place);
      if (!seen.insert(&flag).second) fail("{}{} is set twice; keep one", place, name.substr(2));
      // An empty key must not pass for a wish to serve without one.
      if (!entry.second.IsScalar() && entry.second.size() == 0 &&
          (flag.is("--api-key") || flag.is("--api-key-file")))
        fail("{}{} is empty; give a key, or leave it out to serve without one", place,
             name.substr(2));
      if (!entry.second.IsNull())
        settings.push_back({&flag, words_of(flag, name, entry.second, place)});
    }
  }
  return settings;
}

}  // namespace chaski::cli
