#include "text/chat_template.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "text/jinja/render.h"
#include "text/jinja/syntax.h"
#include "text/python_strings.h"
#include "text/text_file.h"
#include "text/utf8.h"

namespace chaski::text {
namespace {

// Put after the last message, to find where the template wrote its end.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

jinja::List with_end_mark(jinja::List messages) {
  jinja::Dict last = messages.back().dict();
  last.set("content", last.get("content").string() + std::string(kEndMark));
  messages.back() = std::move(last);
  return messages;
}

std::string up_to_end_mark(std::string_view text) {
  const std::size_t at = text.rfind(strip(kEndMark));
  if (at == std::string_view::npos) fail("it leaves out the message that is to be continued");
  const bool keeps_spaces = text.substr(at).starts_with(kEndMark);
  return std::string(keeps_spaces ? text.substr(0, at) : strip_right(text.substr(0, at)));
}

}  // namespace

void Conversation::add(std::string_view role, std::string_view content) {
  if (const auto offset = find_invalid_utf8(content)) {
    fail("the message is not valid UTF-8 at byte offset {}; convert it to UTF-8", *offset);
  }
  messages.emplace_back(jinja::Dict{{"role", role}, {"content", content}});
}

std::string ChatTemplate::render(const Conversation& conversation) const {
  const bool continues = conversation.continue_final_message;
  jinja::Dict variables = {{"documents", {}}};
  for (const auto& [key, token] : special_tokens) variables.set(key, token);
  for (const auto& [key, value] : conversation.variables) variables.set(key, value);
  variables.set("messages",
                continues ? with_end_mark(conversation.messages) : conversation.messages);
  variables.set("tools", conversation.tools);
  variables.set("add_generation_prompt", conversation.add_generation_prompt);
  try {
    const bool for_tools = conversation.tools.is_true() && !tool_source.empty();
    const std::string text = jinja::render(for_tools ? tool_source : source, variables);
    return continues ? up_to_end_mark(text) : text;
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
}

ChatTemplate ChatTemplate::replaced_by(const std::string& choice) const {
  ChatTemplate other{"--chat-template", choice, "", special_tokens};
  if (std::error_code ignored; std::filesystem::exists(choice, ignored)) {
    other.name = choice;
    other.source = read_text_file(choice);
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

}  // namespace chaski::text
