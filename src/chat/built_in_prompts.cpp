#include "chat/built_in_prompts.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "chat/call_writer.h"
#include "chat/messages.h"

namespace chaski::chat {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

constexpr std::string_view kToolsStart =
    "You can call functions to help you answer. Their signatures are between <tools></tools> "
    "tags:\n<tools>\n";
constexpr std::string_view kToolsEnd =
    "</tools>\n\nTo call a function, write its name and arguments as a JSON object between "
    "<tool_call></tool_call> tags:\n<tool_call>\n"
    R"({"name": <function name>, "arguments": <JSON object>})"
    "\n</tool_call>";
constexpr std::string_view kPhiInstructions = "You are a helpful assistant with some tools.";
constexpr std::string_view kDocumentsStart =
    "Use these documents to help you answer:\n<documents>\n";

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

void add_instructions(const ChatTemplate& chat, const text::MarkedText& text,
                      Conversation& conversation) {
  List& messages = conversation.messages;
  if (knows_only_dialogue(chat, conversation)) {
    auto first =
        std::ranges::find_if(messages, [](const Value& one) { return has_role(one, "user"); });
    if (first == messages.end()) first = messages.emplace(messages.begin(), Dict{{"role", "user"}});
    *first = with_entry(*first, "content", joined(text, "\n\n", content_of(*first)));
    return;
  }
  if (!starts_with_system(messages)) messages.emplace(messages.begin(), Dict{{"role", "system"}});
  messages[0] = with_entry(messages[0], "content", joined(content_of(messages[0]), "\n\n", text));
}

text::MarkedText json_lines(std::string_view start, const Value& items, std::string_view end) {
  text::MarkedText text = text::MarkedText::trusted(start);
  for (const Value& item : items.is(Value::Kind::List) ? items.list() : List{items})
    text.append(jinja::to_json(item), false).append("\n", true);
  text.append(end, true);
  return text;
}

text::MarkedText tools_prompt(const Value& tools, const reply::CallSyntax& syntax) {
  if (&syntax == reply::find_call_syntax("hermes"))
    return json_lines(kToolsStart, tools, kToolsEnd);
  const Dict example = {{"name", "function_name"}, {"arguments", Dict{{"parameter", "value"}}}};
  text::MarkedText text =
      json_lines(kToolsStart, tools, "</tools>\n\nTo call a function, write it in this form:\n");
  text.append(written_calls(syntax, {Dict{{"function", example}}}));
  return text;
}

/// The schema with `"nullable": true` in place of the type "null".
Value without_null_types(const Value& value) {
  if (value.is(Value::Kind::List)) {
    List items = value.list();
    std::ranges::transform(items, items.begin(), without_null_types);
    return items;
  }
  if (!value.is(Value::Kind::Dict)) return value;
  Dict changed;
  for (const auto& [key, member] : value.dict()) {
    List types = member.is(Value::Kind::List) ? member.list() : List{member};
    if (key != "type" || std::erase(types, Value("null")) == 0) {
      changed.set(key, without_null_types(member));
      continue;
    }
    if (!types.empty()) changed.set(key, types.size() == 1 ? types[0] : types);
    changed.set(types.empty() ? "const" : "nullable", types.empty() ? Value() : true);
  }
  return changed;
}

}  // namespace

bool shows_tools(const ChatTemplate& chat, const Conversation& conversation) {
  if (chat.source_for(conversation).find("tools") == std::string::npos) return false;
  // The word is not enough: Phi-4-mini and GLM-4 look for tools only inside a message.
  Conversation trial{.tools = trial_tools(), .variables = conversation.variables};
  if (starts_with_system(conversation.messages)) trial.add("system", "Hello");
  trial.add("user", "Hello");
  return prints_probe(chat, trial).value_or(true);
}

Conversation with_tools_in_messages(const ChatTemplate& chat, Conversation conversation,
                                    const reply::CallSyntax& syntax) {
  const Value tools = conversation.tools;
  if (shows_tools(chat, conversation)) conversation.tools = List();
  if (&syntax != reply::find_call_syntax("phi4_mini_json") ||
      chat.source.find("<|/tool|>") == std::string::npos) {
    add_instructions(chat, tools_prompt(tools, syntax), conversation);
    return conversation;
  }
  // Phi-4-mini's template takes the functions as a text in the system message.
  List& messages = conversation.messages;
  if (!starts_with_system(messages))
    messages.emplace(messages.begin(), Dict{{"role", "system"}, {"content", kPhiInstructions}});
  List functions;
  for (const Value& tool : tools.list()) functions.push_back(tool.dict().get("function"));
  messages[0] = with_entry(messages[0], "tools", jinja::to_json(functions));
  return conversation;
}

Conversation with_nullable_tools(Conversation conversation) {
  conversation.tools =
      conversation.tools.is_true() ? without_null_types(conversation.tools) : List();
  return conversation;
}

Conversation with_system_shown(const ChatTemplate& chat, Conversation conversation) {
  List& messages = conversation.messages;
  if (!starts_with_system(messages) || !knows_only_dialogue(chat, conversation))
    return conversation;
  const text::MarkedText system = content_of(messages[0]);
  messages.erase(messages.begin());
  add_instructions(chat, system, conversation);
  return conversation;
}

Conversation with_documents_shown(const ChatTemplate& chat, Conversation conversation) {
  const Value documents = conversation.variables.get("documents");
  if (documents.is_true() && chat.source_for(conversation).find("documents") == std::string::npos)
    add_instructions(chat, json_lines(kDocumentsStart, documents, "</documents>"), conversation);
  return conversation;
}

}  // namespace chaski::chat
