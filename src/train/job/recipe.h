#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace chaski::train {

/// The keys of a LLaMA-Factory YAML file, which is one flat map. Errors name the key's line.
class Recipe {
 public:
  Recipe() = default;
  explicit Recipe(const std::filesystem::path& path);

  /// `setting` is "key=value", and wins over the file.
  void override_with(const std::string& setting);
  /// For a flag that stands for a key.
  void set(const std::string& key, const std::string& text, const std::string& flag);

  /// T is bool, int, double or std::string. A key that is null counts as absent. A list is read as
  /// text, with commas.
  template <typename T>
  std::optional<T> find(const std::string& key) const;
  template <typename T>
  T get(const std::string& key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }
  /// A number from `lowest` to `highest`.
  template <typename T>
  T within(const std::string& key, T fallback, T lowest, T highest) const;
  /// The first choice is the default.
  std::string choice(const std::string& key, std::initializer_list<std::string_view> choices) const;
  /// A list, or text with commas between its words.
  std::vector<std::string> words(const std::string& key) const;
  /// Whether the key's value is something other than false, zero or empty.
  bool is_set(const std::string& key) const;

  std::vector<std::string> keys() const;
  /// The keys that any function above was asked for, present or not.
  std::set<std::string> asked_keys() const { return asked_; }
  /// Such as "job.yaml line 3".
  const std::string& place_of(const std::string& key) const { return entries_.at(key).place; }

 private:
  struct Entry {
    std::optional<std::string> text;
    std::string place;
  };

  std::map<std::string, Entry> entries_;
  mutable std::set<std::string> asked_;
};

}  // namespace chaski::train
