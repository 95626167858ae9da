#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace chaski::chat {

struct ToolCall {
  std::string name;
  std::string arguments;  ///< a JSON object

  bool operator==(const ToolCall&) const = default;
};

struct ReplyParts {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;
};

struct ReplySyntax {
  bool reasoning = false;         ///< a reply may start with <think>
  bool starts_reasoning = false;  ///< the prompt has already opened it
  bool hermes_calls = false;      ///< JSON between <tool_call> tags
  bool llama_calls = false;       ///< a reply that is nothing but JSON
  /// The tools that were offered. Null allows any name.
  std::shared_ptr<const std::set<std::string>> tool_names;
};

/// Splits a reply into its parts as it comes. However the text is cut, the parts are the same.
/// What looks like a call but does not parse, or names no offered tool, is content.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplySyntax& syntax);

  /// The parts that are now certain.
  ReplyParts push(std::string_view text, bool is_last);

 private:
  enum class State { Start, Reasoning, ContentStart, Content, HermesCall, LlamaCalls };

  /// Returns whether the state changed.
  bool advance(bool is_last, ReplyParts& parts);
  bool enter(State state, std::string_view tag = {});
  bool may_become(std::string_view tag) const;
  bool release_up_to(std::string_view tag, bool is_last, std::string& part);
  std::optional<ToolCall> offered_call(std::string_view text, bool needs_arguments) const;
  bool read_hermes_call(bool is_last, ReplyParts& parts);
  void read_llama_calls(ReplyParts& parts);

  ReplySyntax syntax_;
  State state_;
  std::string held_;
  bool follows_tag_;  ///< the white space that comes next belongs to the tag
};

}  // namespace chaski::chat
