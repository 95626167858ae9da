#pragma once

#include <string>
#include <utility>

#include "server/agents/sent_value.h"

// The form of chat completions, which the other APIs are translated into.
namespace chaski::server::agents {

/// Adds a part to a text, on a line of its own.
inline void append_part(std::string& text, const std::string& part) {
  if (!text.empty() && !part.empty()) text += '\n';
  text += part;
}

inline jinja::Value function_tool(const SentValue& tool, const char* schema_key) {
  jinja::Dict function = {{"name", tool["name"].text()},
                          {"description", tool["description"].text_or("")}};
  const jinja::Dict none = {{"type", "object"}, {"properties", jinja::Dict()}};
  function.set("parameters", tool[schema_key].is_absent() ? none : tool[schema_key].value());
  return jinja::Dict{{"type", "function"}, {"function", std::move(function)}};
}

inline jinja::Value function_call(const std::string& id, const SentValue& call,
                                  const char* arguments_key) {
  const jinja::Dict function = {{"name", call["name"].text()},
                                {"arguments", call[arguments_key].value()}};
  return jinja::Dict{{"id", id}, {"type", "function"}, {"function", function}};
}

/// Gathers the items or blocks of a history into the messages of a chat completion.
class MessageList {
 public:
  void add(const std::string& role, const std::string& content) {
    end_reply();
    messages_.emplace_back(jinja::Dict{{"role", role}, {"content", content}});
  }

  void add_result(const std::string& call_id, const std::string& content) {
    end_reply();
    messages_.emplace_back(
        jinja::Dict{{"role", "tool"}, {"tool_call_id", call_id}, {"content", content}});
  }

  /// These three add to the assistant's message, until another role speaks.
  void add_reasoning(const std::string& text) {
    append_part(reasoning_, text);
    is_in_reply_ |= !text.empty();
  }

  void add_text(const std::string& text) {
    append_part(text_, text);
    is_in_reply_ = true;
  }

  void add_call(jinja::Value call) {
    calls_.push_back(std::move(call));
    is_in_reply_ = true;
  }

  bool ends_with_reply_text() const { return !text_.empty() && calls_.empty(); }

  jinja::List take() {
    end_reply();
    return std::move(messages_);
  }

 private:
  void end_reply() {
    if (!std::exchange(is_in_reply_, false)) return;
    jinja::Dict message = {{"role", "assistant"}, {"content", std::exchange(text_, {})}};
    if (!reasoning_.empty()) message.set("reasoning", std::exchange(reasoning_, {}));
    message.set("tool_calls", std::exchange(calls_, {}));
    messages_.emplace_back(std::move(message));
  }

  jinja::List messages_, calls_;
  std::string reasoning_, text_;
  bool is_in_reply_ = false;
};

}  // namespace chaski::server::agents
