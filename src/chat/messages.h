#pragma once

#include <string_view>

#include "chat/jinja/spelling.h"
#include "text/marked_text.h"

// Small steps on the messages of a conversation.
namespace chaski::chat {

inline bool has_role(const jinja::Value& message, const char* role) {
  return message.dict().get("role") == role;
}

inline bool is_result(const jinja::Value& message) {
  return has_role(message, "tool") || has_role(message, "function");
}

inline bool starts_with_system(const jinja::List& messages) {
  return !messages.empty() && has_role(messages[0], "system");
}

inline text::MarkedText content_of(const jinja::Value& message) {
  return jinja::as_string(message.dict().get("content")).marked();
}

inline jinja::List calls_of(const jinja::Value& message) {
  const jinja::Value calls = message.dict().get("tool_calls");
  return calls.is(jinja::Value::Kind::List) ? calls.list() : jinja::List();
}

/// A copy of a dictionary with one entry changed.
inline jinja::Value with_entry(const jinja::Value& object, const char* key, jinja::Value value) {
  jinja::Dict changed = object.dict();
  changed.set(key, std::move(value));
  return changed;
}

inline jinja::Value without_entry(const jinja::Value& object, const char* key) {
  jinja::Dict rest;
  for (const auto& [name, value] : object.dict()) {
    if (name != key) rest.set(name, value);
  }
  return rest;
}

/// The separator stands only between two texts that are not empty.
inline text::MarkedText joined(text::MarkedText first, std::string_view separator,
                               const text::MarkedText& second) {
  if (first.size() > 0 && second.size() > 0) first.append(separator, true);
  first.append(second);
  return first;
}

/// A trial conversation holds this word, to see whether a template prints what is in that place.
inline constexpr std::string_view kProbe = "chaski_probe";

inline jinja::Value trial_tools() {
  const jinja::Dict parameters = {{"type", "object"}, {"properties", jinja::Dict()}};
  const jinja::Dict function = {
      {"name", kProbe}, {"description", kProbe}, {"parameters", parameters}};
  return jinja::List{jinja::Dict{{"type", "function"}, {"function", function}}};
}

}  // namespace chaski::chat
