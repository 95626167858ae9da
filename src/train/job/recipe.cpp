#include "train/job/recipe.h"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "base/error.h"
#include "text/python_strings.h"
#include "text/yaml_file.h"

namespace chaski::train {
namespace {

std::optional<std::string> text_of(const YAML::Node& node) {
  if (node.IsNull()) return std::nullopt;
  if (node.IsScalar()) return node.Scalar();
  // An alias can make a list hold itself, so nothing deeper is followed.
  std::vector<std::string> items;
  for (const auto& item : node)
    items.push_back(node.IsMap() ? item.first.Scalar() + ": " + item.second.Scalar()
                                 : item.Scalar());
  return fmt::to_string(fmt::join(items, ","));
}

YAML::Node only_document(const std::filesystem::path& path) {
  YAML::Node keys;
  for (const YAML::Node& document : text::read_yaml_file(path)) {
    if (document.IsNull()) continue;
    if (!keys.IsNull())
      fail("{} line {}: a second job starts here; keep one", path.string(),
           document.Mark().line + 1);
    keys.reset(document);
  }
  if (!keys.IsMap()) fail("{} should hold lines such as \"cutoff_len: 2048\"", path.string());
  return keys;
}

}  // namespace

Recipe::Recipe(const std::filesystem::path& path) {
  std::map<std::string, int> lines;
  for (const auto& entry : only_document(path)) {
    const std::string key = entry.first.Scalar();
    const int line = entry.first.Mark().line + 1;
    const std::string place = fmt::format("{} line {}", path.string(), line);
    if (key == "<<") fail("{}: the merge key << is not read; write out its keys", place);
    if (const auto [first, is_new] = lines.emplace(key, line); !is_new)
      fail("{}: {:.60} is set on line {} too; keep one", place, key, first->second);
    entries_[key] = {text_of(entry.second), place};
  }
}

void Recipe::override_with(const std::string& setting) {
  const std::size_t sign = setting.find('=');
  if (sign == std::string::npos || sign == 0)
    fail("{:.200} should be key=value, such as learning_rate=1e-4", setting);
  const std::string text = setting.substr(sign + 1);
  entries_[setting.substr(0, sign)] = {text == "null" ? std::nullopt : std::optional(text),
                                       "the command line"};
}

void Recipe::set(const std::string& key, const std::string& text, const std::string& flag) {
  entries_[key] = {text, flag};
}

template <typename T>
std::optional<T> Recipe::find(const std::string& key) const {
  asked_.insert(key);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  const auto& [text, place] = found->second;
  if (!text) return std::nullopt;
  if (T value{}; YAML::convert<T>::decode(YAML::Node(*text), value)) return value;
  fail("{}: {} should be {}", place, key,
       std::is_same_v<T, int>    ? "a whole number"
       : std::is_same_v<T, bool> ? "true or false"
                                 : "a number");
}

template <typename T>
T Recipe::within(const std::string& key, T fallback, T lowest, T highest) const {
  const std::optional<T> value = find<T>(key);
  if (value && (std::isnan(*value) || *value < lowest || *value > highest))
    fail("{}: {} should be from {} to {}, not {}", place_of(key), key, lowest, highest, *value);
  return value.value_or(fallback);
}

template std::optional<bool> Recipe::find(const std::string&) const;
template std::optional<int> Recipe::find(const std::string&) const;
template std::optional<double> Recipe::find(const std::string&) const;
template std::optional<std::string> Recipe::find(const std::string&) const;
template int Recipe::within(const std::string&, int, int, int) const;
template double Recipe::within(const std::string&, double, double, double) const;

std::string Recipe::choice(const std::string& key,
                           std::initializer_list<std::string_view> choices) const {
  const std::optional<std::string> value = find<std::string>(key);
  if (value) check_choice(fmt::format("{}: {}", place_of(key), key), *value, choices);
  return value.value_or(std::string(*choices.begin()));
}

std::vector<std::string> Recipe::words(const std::string& key) const {
  const auto list = get<std::string>(key, "");
  std::vector<std::string> words;
  for (const std::string_view word : text::split(list, ",")) {
    if (const std::string_view own = text::strip(word, " []"); !own.empty())
      words.emplace_back(own);
  }
  return words;
}

bool Recipe::is_set(const std::string& key) const {
  const auto text = get<std::string>(key, "");
  const YAML::Node node(text);
  return !text.empty() && node.as<bool>(true) && node.as<double>(1) != 0;
}

std::vector<std::string> Recipe::keys() const {
  std::vector<std::string> keys(entries_.size());
  std::ranges::transform(entries_, keys.begin(), [](const auto& entry) { return entry.first; });
  return keys;
}

}  // namespace chaski::train
