#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "chat/jinja/value.h"

// Values to text and back, byte for byte as Python does it.
namespace chaski::jinja {

std::string str(const Value& value);
/// `str` with marks: a string keeps its own, and the digits of a number are trusted.
Value as_string(const Value& value);
std::string repr(const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

std::string to_json(const Value& value, const JsonStyle& style = {});
/// The same, and the strings inside keep their marks.
text::MarkedText to_marked_json(const Value& value, const JsonStyle& style = {});

/// Keeps the order of keys. Gives nothing for text that is not JSON or nests too deep.
std::optional<Value> from_json(std::string_view text);

/// Builds only these members of the object that `text` holds, and passes over the rest.
std::optional<Dict> members_from_json(std::string_view text,
                                      std::span<const std::string_view> keys);

}  // namespace chaski::jinja
