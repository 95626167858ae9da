#include "chat/reply_parser.h"

#include <optional>
#include <utility>

#include "chat/jinja/spelling.h"
#include "text/python_strings.h"

namespace chaski::chat {
namespace {

constexpr std::string_view kOpenReasoning = "<think>", kCloseReasoning = "</think>";
constexpr std::string_view kOpenCall = "<tool_call>", kCloseCall = "</tool_call>";
constexpr std::string_view kPythonTag = "<|python_tag|>";
constexpr auto kNowhere = std::string::npos;

std::optional<ToolCall> parse_call(std::string_view text, bool needs_arguments) {
  using Kind = jinja::Value::Kind;
  const std::optional<jinja::Value> call = jinja::from_json(text);
  if (!call || !call->is(Kind::Dict) || !call->dict().get("name").is(Kind::String)) {
    return std::nullopt;
  }
  jinja::Value arguments = call->dict().get("arguments");
  if (arguments.is_absent()) arguments = call->dict().get("parameters");
  if (arguments.is_absent() && !needs_arguments) arguments = jinja::Dict();
  if (arguments.is(Kind::String)) arguments = jinja::from_json(arguments.string()).value_or(0);
  if (!arguments.is(Kind::Dict)) return std::nullopt;
  return ToolCall{call->dict().get("name").string(), to_json(arguments)};
}

/// Like `find`, but passes over JSON strings.
std::size_t find_outside_strings(std::string_view text, std::string_view part) {
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!in_string && text.substr(i).starts_with(part)) return i;
    if (text[i] == '"') in_string = !in_string;
    if (in_string && text[i] == '\\') ++i;
  }
  return kNowhere;
}

}  // namespace

ReplyParser::ReplyParser(const ReplySyntax& syntax)
    : syntax_(syntax),
      state_(syntax.starts_reasoning ? State::Reasoning : State::Start),
      follows_tag_(syntax.starts_reasoning) {}

ReplyParts ReplyParser::push(std::string_view text, bool is_last) {
  held_ += text;
  ReplyParts parts;
  do {
    if (follows_tag_) held_ = std::string(text::strip_left(held_));
    follows_tag_ &= held_.empty();
  } while (advance(is_last, parts));
  return parts;
}

bool ReplyParser::advance(bool is_last, ReplyParts& parts) {
  const std::string_view start = text::strip_left(held_);
  switch (state_) {
    case State::Start:
      if (!syntax_.reasoning) return enter(State::ContentStart);
      if (start.starts_with(kOpenReasoning)) return enter(State::Reasoning, kOpenReasoning);
      return (is_last || !may_become(kOpenReasoning)) && enter(State::ContentStart);
    case State::Reasoning:
      return release_up_to(kCloseReasoning, is_last, parts.reasoning) &&
             enter(State::ContentStart, kCloseReasoning);
    case State::ContentStart:
      if (!syntax_.llama_calls) return enter(State::Content);
      if (start.starts_with(kPythonTag)) return enter(State::LlamaCalls, kPythonTag);
      if (start.starts_with('{')) return enter(State::LlamaCalls);
      return (is_last || !may_become(kPythonTag)) && enter(State::Content);
    case State::Content:
      if (syntax_.hermes_calls) {
        return release_up_to(kOpenCall, is_last, parts.content) && enter(State::HermesCall);
      }
      parts.content += std::exchange(held_, {});
      return false;
    case State::HermesCall:
      return read_hermes_call(is_last, parts) && enter(State::Content);
    case State::LlamaCalls:
      if (is_last) read_llama_calls(parts);
  }
  return false;
}

bool ReplyParser::enter(State state, std::string_view tag) {
  state_ = state;
  held_.erase(0, held_.find(tag) + tag.size());
  follows_tag_ |= !tag.empty();
  return true;
}

bool ReplyParser::may_become(std::string_view tag) const {
  return tag.starts_with(text::strip_left(held_));
}

/// Holds back the tag, or what may become it, with the white space before. Returns if it came.
bool ReplyParser::release_up_to(std::string_view tag, bool is_last, std::string& part) {
  const std::string_view held = held_;
  const std::size_t at = held.find(tag);
  std::size_t end = std::min(at, held.size());
  if (const std::size_t last = held.rfind('<');
      at == kNowhere && !is_last && last != kNowhere && tag.starts_with(held.substr(last))) {
    end = last;
  }
  if (at != kNowhere || !is_last) end = text::strip_right(held.substr(0, end)).size();
  part += held.substr(0, end);
  held_.erase(0, end);
  return at != kNowhere;
}

std::optional<ToolCall> ReplyParser::offered_call(std::string_view text,
                                                  bool needs_arguments) const {
  std::optional<ToolCall> call = parse_call(text, needs_arguments);
  if (call && syntax_.tool_names && !syntax_.tool_names->contains(call->name)) return std::nullopt;
  return call;
}

bool ReplyParser::read_hermes_call(bool is_last, ReplyParts& parts) {
  const std::string_view inside =
      std::string_view(held_).substr(held_.find('<') + kOpenCall.size());
  const std::size_t close = find_outside_strings(inside, kCloseCall);
  if (close == kNowhere && !is_last) return false;
  const std::size_t end =
      held_.size() - (close == kNowhere ? 0 : inside.size() - close - kCloseCall.size());
  if (std::optional<ToolCall> call = offered_call(inside.substr(0, close), false)) {
    parts.calls.push_back(*std::move(call));
    follows_tag_ = true;
  } else {
    parts.content.append(held_, 0, end);
  }
  held_.erase(0, end);
  return true;
}

void ReplyParser::read_llama_calls(ReplyParts& parts) {
  std::vector<ToolCall> calls;
  for (std::string_view rest = held_; !text::strip(rest).empty();) {
    const std::size_t end = std::min(find_outside_strings(rest, ";"), rest.size());
    std::optional<ToolCall> call = offered_call(rest.substr(0, end), true);
    if (!call) {
      parts.content += held_;
      return;
    }
    calls.push_back(*std::move(call));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  parts.calls = std::move(calls);
}

}  // namespace chaski::chat
