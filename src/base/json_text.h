#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace chaski {

/// A JSON value as text, on one line unless it has an indent. Bytes that are not UTF-8, as a path
/// or a reply may hold, become U+FFFD.
inline std::string json_text(const nlohmann::json& value, int indent = -1) {
  return value.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// The same, with an object's keys in the order that they were added.
inline std::string ordered_json_text(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace chaski
