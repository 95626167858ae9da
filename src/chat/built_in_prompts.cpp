#include "chat/built_in_prompts.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "chat/jinja/spelling.h"

namespace chaski::chat {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

// A trial conversation holds this word, to see whether the template prints what is in that place.
constexpr std::string_view kProbe = "chaski_probe";

constexpr std::string_view kToolsStart =
    "You can call functions to help you answer. Their signatures are between <tools></tools> "
    "tags:\n<tools>\n";
constexpr std::string_view kToolsEnd =
    "</tools>\n\nTo call a function, write its name and arguments as a JSON object between "
    "<tool_call></tool_call> tags:\n<tool_call>\n"
    R"({"name": <function name>, "arguments": <JSON object>})"
    "\n</tool_call>";
constexpr std::string_view kDocumentsStart =
    "Use these documents to help you answer:\n<documents>\n";

bool has_role(const Value& message, const char* role) {
  return message.dict().get("role") == role;
}

bool starts_with_system(const List& messages) {
  return !messages.empty() && has_role(messages[0], "system");
}

/// Nothing if the template refuses the conversation.
std::optional<bool> prints_probe(const ChatTemplate& chat, const Conversation& trial) {
  try {
    return chat.render(trial).find(kProbe) != std::string::npos;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Some templates refuse a system message, and some know only the turns of the dialogue.
bool knows_only_dialogue(const ChatTemplate& chat, const Conversation& conversation) {
  Conversation with_system{.tools = conversation.tools, .variables = conversation.variables};
  with_system.add("system", kProbe);
  with_system.add("user", "Hello");
  Conversation dialogue{.tools = conversation.tools, .variables = conversation.variables};
  dialogue.add("user", "Hello");
  dialogue.add("assistant", kProbe);
  dialogue.add("user", "Hello");
  return !prints_probe(chat, with_system).value_or(false) &&
         prints_probe(chat, dialogue).value_or(false);
}

text::MarkedText joined(text::MarkedText first, std::string_view separator,
                        const text::MarkedText& second) {
  if (first.size() > 0 && second.size() > 0) first.append(separator, true);
  first.append(second);
  return first;
}

text::MarkedText content_of(const Value& message) {
  return jinja::as_string(message.dict().get("content")).marked();
}

Value with_content(const Value& message, text::MarkedText content) {
  Dict changed;
  for (const auto& [key, value] : message.dict()) {
    if (key != "tool_calls") changed.set(key, value);
  }
  changed.set("content", std::move(content));
  return changed;
}

void add_instructions(const ChatTemplate& chat, const text::MarkedText& text,
                      Conversation& conversation) {
  List& messages = conversation.messages;
  if (knows_only_dialogue(chat, conversation)) {
    auto first =
        std::ranges::find_if(messages, [](const Value& one) { return has_role(one, "user"); });
    if (first == messages.end()) first = messages.emplace(messages.begin(), Dict{{"role", "user"}});
    *first = with_content(*first, joined(text, "\n\n", content_of(*first)));
    return;
  }
  if (!starts_with_system(messages)) messages.emplace(messages.begin(), Dict{{"role", "system"}});
  messages[0] = with_content(messages[0], joined(content_of(messages[0]), "\n\n", text));
}

text::MarkedText json_lines(std::string_view start, const Value& items, std::string_view end) {
  text::MarkedText text = text::MarkedText::trusted(start);
  for (const Value& item : items.is(Value::Kind::List) ? items.list() : List{items})
    text.append(jinja::to_json(item), false).append("\n", true);
  text.append(end, true);
  return text;
}

Value with_calls_in_content(const Value& message) {
  const Value calls = message.dict().get("tool_calls");
  if (!calls.is_true()) return message;
  text::MarkedText content = content_of(message);
  for (const Value& call : calls.list()) {
    const Dict function = call.dict().get("function").dict();
    const Dict written = {{"name", function.get("name")}, {"arguments", function.get("arguments")}};
    content =
        joined(std::move(content), "\n", json_lines("<tool_call>\n", written, "</tool_call>"));
  }
  return with_content(message, std::move(content));
}

/// Results become a user's turn, together with a user's message right after them, because many
/// templates insist that the roles alternate.
List in_hermes_form(const List& messages) {
  List written;
  text::MarkedText results;
  const auto end_results = [&] {
    if (results.size() > 0)
      written.emplace_back(Dict{{"role", "user"}, {"content", std::exchange(results, {})}});
  };
  for (const Value& message : messages) {
    if (has_role(message, "tool") || has_role(message, "function")) {
      text::MarkedText result = text::MarkedText::trusted("<tool_response>\n");
      result.append(content_of(message)).append("\n</tool_response>", true);
      results = joined(std::move(results), "\n", result);
    } else if (results.size() > 0 && has_role(message, "user")) {
      written.push_back(
          with_content(message, joined(std::exchange(results, {}), "\n\n", content_of(message))));
    } else {
      end_results();
      written.push_back(with_calls_in_content(message));
    }
  }
  end_results();
  return written;
}

}  // namespace

bool shows_tools(const ChatTemplate& chat, const Conversation& conversation) {
  if (chat.source_for(conversation).find("tools") == std::string::npos) return false;
  // The word is not enough: Phi-4-mini and GLM-4 look for tools only inside a message.
  const Dict function = {{"name", kProbe},
                         {"description", kProbe},
                         {"parameters", Dict{{"type", "object"}, {"properties", Dict()}}}};
  Conversation trial{.tools = List{Dict{{"type", "function"}, {"function", function}}},
                     .variables = conversation.variables};
  if (starts_with_system(conversation.messages)) trial.add("system", "Hello");
  trial.add("user", "Hello");
  return prints_probe(chat, trial).value_or(true);
}

Conversation with_tools_in_messages(const ChatTemplate& chat, Conversation conversation) {
  conversation.messages = in_hermes_form(conversation.messages);
  add_instructions(chat, json_lines(kToolsStart, conversation.tools, kToolsEnd), conversation);
  return conversation;
}

Conversation with_documents_shown(const ChatTemplate& chat, Conversation conversation) {
  const Value documents = conversation.variables.get("documents");
  if (documents.is_true() && chat.source_for(conversation).find("documents") == std::string::npos)
    add_instructions(chat, json_lines(kDocumentsStart, documents, "</documents>"), conversation);
  return conversation;
}

}  // namespace chaski::chat
