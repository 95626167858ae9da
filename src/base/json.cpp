#include "base/json.h"

#include <cmath>
#include <limits>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/system/files.h"

namespace chaski {
namespace {

// nlohmann copies, compares and prints recursively, so depth must be bounded when parsing.
constexpr int kMaxDepth = 100;

void check_depth(std::string_view text, std::string_view source) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kMaxDepth) {
      fail("{} nests JSON more than {} levels deep", source, kMaxDepth);
    }
  }
}

template <typename T>
struct Convert;

template <>
struct Convert<bool> {
  static constexpr std::string_view kExpected = "true or false";
  static std::optional<bool> from(const Json& value) {
    return value.is_boolean() ? std::optional(value.get<bool>()) : std::nullopt;
  }
};

template <>
struct Convert<double> {
  static constexpr std::string_view kExpected = "a number";
  static std::optional<double> from(const Json& value) {
    return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
  }
};

template <>
struct Convert<std::string> {
  static constexpr std::string_view kExpected = "a string";
  static std::optional<std::string> from(const Json& value) {
    return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
  }
};

template <std::signed_integral T>
struct Convert<T> {
  static constexpr std::string_view kExpected =
      sizeof(T) == 4 ? "a 32-bit integer" : "a 64-bit integer";
  static std::optional<T> from(const Json& value) {
    if (value.is_number_unsigned()) return narrowed(value.get<std::uint64_t>());
    if (value.is_number_integer()) return narrowed(value.get<std::int64_t>());
    // Configs write whole numbers such as 8192.0.
    if (!value.is_number_float()) return std::nullopt;
    const auto number = value.get<double>();
    if (number != std::trunc(number) || std::abs(number) > 0x1p53) return std::nullopt;
    return narrowed(static_cast<std::int64_t>(number));
  }
  static std::optional<T> narrowed(auto number) {
    return std::in_range<T>(number) ? std::optional(static_cast<T>(number)) : std::nullopt;
  }
};

template <typename T>
struct Convert<std::vector<T>> {
  static constexpr std::string_view kExpected =
      std::is_integral_v<T> ? "a list of integers" : "a list of strings";
  static std::optional<std::vector<T>> from(const Json& value) {
    if (value.is_object()) return std::nullopt;
    std::vector<T> items;
    for (const Json& element : value) {  // nlohmann iterates once over a lone value
      std::optional<T> item = Convert<T>::from(element);
      if (!item) return std::nullopt;
      items.push_back(std::move(*item));
    }
    return items;
  }
};

std::string excerpt(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace).substr(0, 60);
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  check_depth(text, source);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail("{} is not valid JSON: {}", source, reason.substr(reason.find(' ') + 1, 200));
  }
}

Json read_json(const std::filesystem::path& path) {
  return parse_json(read_file(path), path.string());
}

Fields::Fields(const Json& object, std::string source)
    : object_(&object), source_(std::move(source)) {
  if (!object.is_object()) fail("{} should be a JSON object, not {}", source_, excerpt(object));
}

Fields Fields::of_request(const Json& object, const std::string& prefix) {
  if (!object.is_object() && !prefix.empty()) {
    fail_field(prefix.substr(0, prefix.size() - 1), "should be an object, not {}", excerpt(object));
  }
  Fields fields(object, "the body");
  fields.source_ = prefix;
  fields.is_request_ = true;
  return fields;
}

bool Fields::mentions(std::string_view key) const {
  return object_->contains(std::string(key));
}

bool Fields::is_set(std::string_view key) const {
  const Json* found = value(key);
  return found != nullptr && !found->empty() && *found != false && *found != 0 &&
         *found != Json("");
}

std::vector<std::string> Fields::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) names.push_back(item.key());
  return names;
}

std::optional<Fields> Fields::child(std::string_view key) const {
  const Json* found = value(key);
  if (found == nullptr) return std::nullopt;
  if (is_request_) return of_request(*found, fmt::format("{}{}.", source_, key));
  return Fields(*found, fmt::format("{}: {}", source_, key));
}

template <typename T>
std::optional<T> Fields::find(std::string_view key) const {
  const Json* found = value(key);
  if (found == nullptr) return std::nullopt;
  std::optional<T> converted = Convert<T>::from(*found);
  if (converted) return converted;
  const std::string problem =
      fmt::format("should be {}, not {}", Convert<T>::kExpected, excerpt(*found));
  if (is_request_) throw FieldError(source_ + std::string(key), problem);
  fail("{}: \"{}\" {}", source_, key, problem);
}

template std::optional<bool> Fields::find(std::string_view) const;
template std::optional<int> Fields::find(std::string_view) const;
template std::optional<std::int64_t> Fields::find(std::string_view) const;
template std::optional<double> Fields::find(std::string_view) const;
template std::optional<std::string> Fields::find(std::string_view) const;
template std::optional<std::vector<int>> Fields::find(std::string_view) const;
template std::optional<std::vector<double>> Fields::find(std::string_view) const;
template std::optional<std::vector<std::string>> Fields::find(std::string_view) const;

const Json* Fields::value(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void Fields::fail_missing(std::string_view key) const {
  if (is_request_) fail_field(source_ + std::string(key), "is missing");
  fail("{} lacks the key \"{}\"", source_, key);
}

}  // namespace chaski
