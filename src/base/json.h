#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace chaski {

using Json = nlohmann::json;

/// `source` names the text in errors. Nesting deeper than 100 levels is refused.
Json parse_json(std::string_view text, std::string_view source);

Json read_json(const std::filesystem::path& path);

/// Typed access to a JSON object, with errors that name the source and the key. A null value counts
/// as absent. It spares its users nlohmann's header, which is slow to compile.
///
/// T is bool, int, std::int64_t, double, std::string, or a vector of int, double or std::string.
/// Asking for a vector also accepts a lone element.
class Fields {
 public:
  /// `object` must outlive this view.
  Fields(const Json& object, std::string source);

  /// Its errors are FieldErrors, whose field is `prefix` and then the key.
  static Fields of_request(const Json& object, const std::string& prefix = "");

  const std::string& source() const { return source_; }
  bool has(std::string_view key) const { return value(key) != nullptr; }
  /// Whether the key is there, even with null for a value.
  bool mentions(std::string_view key) const;
  /// Whether its value is something other than false, zero or empty.
  bool is_set(std::string_view key) const;
  std::vector<std::string> keys() const;
  std::optional<Fields> child(std::string_view key) const;

  template <typename T>
  std::optional<T> find(std::string_view key) const;

  template <typename T>
  T get(std::string_view key, T fallback) const {
    return find<T>(key).value_or(std::move(fallback));
  }

  template <typename T>
  T require(std::string_view key) const {
    if (!has(key)) fail_missing(key);
    return *find<T>(key);
  }

 private:
  const Json* value(std::string_view key) const;
  [[noreturn]] void fail_missing(std::string_view key) const;

  const Json* object_;
  std::string source_;  ///< or the prefix
  bool is_request_ = false;
};

}  // namespace chaski
