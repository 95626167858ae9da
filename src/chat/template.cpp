#include "chat/template.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "base/error.h"
#include "chat/jinja/render.h"
#include "chat/jinja/syntax.h"
#include "text/python_strings.h"
#include "text/text_file.h"

namespace chaski::chat {
namespace {

using Kind = jinja::Value::Kind;

// Put after the last message, to find where the template wrote its end.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

// A model writes these inside its own turn, so they can start no other.
constexpr auto kAssistantTags =
    std::to_array<std::string_view>({"<think>", "</think>", "<tool_call>", "</tool_call>"});

text::MarkedText with_trusted_tags(const text::MarkedText& content) {
  const std::string_view whole = content.string();
  text::MarkedText marked;
  for (auto at = whole.find('<'); at != std::string_view::npos; at = whole.find('<', at + 1)) {
    for (const std::string_view tag : kAssistantTags) {
      if (!whole.substr(at).starts_with(tag)) continue;
      marked.append_part(content, whole.substr(marked.size(), at - marked.size()));
      marked.append(tag, true);
    }
  }
  marked.append_part(content, whole.substr(marked.size()));
  return marked;
}

/// Templates make tokens such as "<|user|>" from a role, so the standard roles are trusted.
jinja::Value with_marks(const jinja::Value& given) {
  jinja::Dict message = given.dict();
  const jinja::Value role = message.get("role");
  if (!role.is(Kind::String) || std::ranges::count(kRoles, role.string()) == 0) return given;
  message.set("role", text::MarkedText::trusted(role.string()));
  if (const jinja::Value content = message.get("content");
      role.string() == "assistant" && content.is(Kind::String)) {
    message.set("content", with_trusted_tags(content.marked()));
  }
  return message;
}

jinja::List messages_to_render(const Conversation& conversation) {
  jinja::List messages(conversation.messages.size());
  std::ranges::transform(conversation.messages, messages.begin(), with_marks);
  if (!conversation.continue_final_message) return messages;
  if (messages.empty()) fail("there is no message to continue");
  jinja::Dict last = messages.back().dict();
  text::MarkedText content = last.get("content").marked();
  last.set("content", content.append(kEndMark, false));
  messages.back() = std::move(last);
  return messages;
}

std::string_view up_to_end_mark(std::string_view text) {
  const std::size_t at = text.rfind(text::strip(kEndMark));
  if (at == std::string_view::npos) fail("it leaves out the message that is to be continued");
  const bool keeps_spaces = text.substr(at).starts_with(kEndMark);
  return keeps_spaces ? text.substr(0, at) : text::strip_right(text.substr(0, at));
}

}  // namespace

const std::string& ChatTemplate::source_for(const Conversation& conversation) const {
  return conversation.tools.is_true() && !tool_source.empty() ? tool_source : source;
}

std::string ChatTemplate::render(const Conversation& conversation) const {
  return render_marked(conversation).string();
}

text::MarkedText ChatTemplate::render_marked(const Conversation& conversation) const {
  try {
    jinja::Dict variables = {{"documents", {}}};
    for (const auto& [key, token] : special_tokens)
      variables.set(key, text::MarkedText::trusted(token));
    for (const auto& [key, value] : conversation.variables) variables.set(key, value);
    variables.set("messages", messages_to_render(conversation));
    variables.set("tools", conversation.tools);
    variables.set("add_generation_prompt", conversation.add_generation_prompt);
    text::MarkedText text = jinja::render(source_for(conversation), variables);
    if (conversation.continue_final_message) return text.part(up_to_end_mark(text.string()));
    return text;
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
}

ChatTemplate ChatTemplate::replaced_by(const std::string& choice) const {
  ChatTemplate other{"--chat-template", choice, "", special_tokens};
  if (std::error_code ignored; std::filesystem::exists(choice, ignored)) {
    other.name = choice;
    other.source = text::read_text_file(choice);
  } else if (const auto format = built_in_chat_format(choice)) {
    other.source = *format;
  } else if (choice.find('{') == std::string::npos) {
    fail("--chat-template {} is not a file, a template, or one of {}", choice,
         fmt::join(built_in_chat_format_names(), ", "));
  }
  try {
    jinja::parse(other.source);
  } catch (const Error& error) {
    fail("{}: {}", other.name, error.what());
  }
  return other;
}

}  // namespace chaski::chat
