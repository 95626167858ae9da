#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

// Values to text and back, byte for byte as Python does it.
namespace chaski::jinja {

std::string str(const Value& value);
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

/// Keeps the order of keys. Gives nothing for text that is not JSON or nests too deep.
std::optional<Value> from_json(std::string_view text);

}  // namespace chaski::jinja
