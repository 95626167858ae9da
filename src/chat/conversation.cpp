#include "chat/conversation.h"

#include <algorithm>

#include "base/error.h"
#include "chat/jinja/spelling.h"
#include "chat/template.h"
#include "text/utf8.h"

namespace chaski::chat {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;
using Kind = Value::Kind;

constexpr std::array kSpecialTokenNames = {"bos_token", "eos_token", "unk_token", "pad_token"};
// Clients send a message's reasoning under any of these names, and templates read any.
constexpr std::array kReasoningNames = {"reasoning", "reasoning_content", "thinking"};

const Dict& object_at(const Value& value, const std::string& field) {
  if (!value.is(Kind::Dict)) fail_field(field, "should be an object");
  return value.dict();
}

const List& list_at(const Value& value, const std::string& field) {
  if (!value.is(Kind::List)) fail_field(field, "should be a list");
  return value.list();
}

std::string string_in(const Dict& object, const std::string& key, const std::string& field) {
  const Value value = object.get(key);
  if (!value.is(Kind::String)) fail_field(field + "." + key, "should be a string");
  return value.string();
}

bool flag_in(const Dict& request, const char* key, bool fallback) {
  const Value value = request.get(key);
  if (value.is_absent()) return fallback;
  if (!value.is(Kind::Bool)) fail_field(key, "should be true or false");
  return value.is_true();
}

Value plain_content(const Value& content, const std::string& field) {
  if (content.is_absent()) return "";
  if (content.is(Kind::String)) return content;
  if (!content.is(Kind::List)) fail_field(field, "should be a string or a list of text parts");
  std::string text;
  for (int index = 0; const Value& item : content.list()) {
    const Dict& part = object_at(item, field);
    const std::string type = string_in(part, "type", field);
    if (type != "text" && type != "refusal") {
      fail_field(field, "has a part of the type \"{:.40}\", but only text is supported", type);
    }
    text += (index++ > 0 ? "\n" : "") + string_in(part, type, field);
  }
  return text;
}

/// JSON that was cut short, with its open string and its open brackets closed.
std::string closed_json(std::string text) {
  std::string closers;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (closers.ends_with('"')) {
      if (c == '"') closers.pop_back();
      if (c == '\\') ++at;
    } else if (c == '"' || c == '{' || c == '[') {
      closers += c == '{' ? '}' : c == '[' ? ']' : c;
    } else if (closers.ends_with(c)) {
      closers.pop_back();
    }
  }
  return text.append(closers.rbegin(), closers.rend());
}

/// The API sends arguments as a string of JSON, and templates expect an object. What cannot be made
/// one stands as the only member of one, so that the model still sees it.
Value as_arguments(const Value& given) {
  if (!given.is_true()) return Dict();
  Value value = given;
  // Some clients encode the arguments twice.
  for (int times = 0; times < 2 && value.is(Kind::String); ++times)
    value = jinja::from_json(closed_json(value.string())).value_or(Value());
  if (given == "null") return Dict();
  return value.is(Kind::Dict) ? value : Dict{{"arguments", given}};
}

Value with_parsed_arguments(const Value& given, const std::string& field) {
  Dict call = object_at(given, field);
  Dict function = object_at(call.get("function"), field + ".function");
  string_in(function, "name", field + ".function");
  const Value arguments = as_arguments(function.get("arguments"));
  function.set("arguments", arguments);
  call.set("function", std::move(function));
  return call;
}

void give_reasoning_every_name(Dict& message, const std::string& field) {
  const auto* given = std::ranges::find_if(
      kReasoningNames, [&](const char* name) { return message.get(name).is_true(); });
  if (given == kReasoningNames.end()) return;
  const Value reasoning = string_in(message, *given, field);
  for (const char* name : kReasoningNames) message.set(name, reasoning);
}

bool is_known_role(const std::string& role, const ChatTemplate& chat) {
  const auto is_quoted = [&](char quote) {
    return chat.source.find(quote + role + quote) != std::string::npos;
  };
  return std::ranges::count(kRoles, role) > 0 ||
         (!role.empty() && (is_quoted('\'') || is_quoted('"')));
}

Value read_message(const Value& given, const ChatTemplate& chat, const std::string& field) {
  Dict message;
  for (const auto& [key, value] : object_at(given, field)) {
    // Templates ask whether a key is there, so one that is empty must not be.
    if (value.is_true() || (!value.is_absent() && key != "tool_calls")) message.set(key, value);
  }
  const std::string role = string_in(message, "role", field);
  if (!is_known_role(role, chat)) {
    fail_field(field + ".role", "should be system, user, assistant or tool, not \"{:.40}\"", role);
  }
  if (role == "developer") message.set("role", "system");
  if (role == "assistant") give_reasoning_every_name(message, field);
  if (role != "assistant" && role != "tool" && message.get("content").is_absent())
    fail_field(field + ".content", "is missing");
  if (message.get("content").is_absent()) message.set("content", message.get("refusal"));
  message.set("content", plain_content(message.get("content"), field + ".content"));
  if (const Value* found = message.find("tool_calls")) {
    List calls = list_at(*found, field + ".tool_calls");
    for (Value& call : calls) call = with_parsed_arguments(call, field + ".tool_calls");
    message.set("tool_calls", std::move(calls));
  }
  return message;
}

Value read_tools(const Value& tools) {
  if (tools.is_absent()) return {};
  for (int index = 0; const Value& tool : list_at(tools, "tools")) {
    const std::string field = fmt::format("tools[{}].function", index++);
    string_in(object_at(object_at(tool, field).get("function"), field), "name", field);
  }
  return tools.is_true() ? tools : Value();
}

Dict read_variables(const Value& given, bool is_trusted) {
  const std::string field = "chat_template_kwargs";
  if (given.is_absent()) return {};
  const Dict& variables = object_at(given, field);
  for (const char* key : {"messages", "tools", "add_generation_prompt", "continue_final_message"}) {
    if (!variables.get(key).is_absent())
      fail_field(field, "cannot set {}; give it as a field of its own", key);
  }
  if (is_trusted) return with_trusted_special_tokens(variables);
  for (const char* key : kSpecialTokenNames) {
    if (variables.find(key) != nullptr)
      fail_field(field, "cannot set {} without --trust-request-chat-template", key);
  }
  return variables;
}

void read_reasoning_effort(const Dict& request, Conversation& conversation) {
  Dict& variables = conversation.variables;
  Value effort = request.get("reasoning_effort");
  if (!effort.is_true()) effort = variables.get("reasoning_effort");
  if (!effort.is_true()) return;
  variables.set("reasoning_effort", effort);
  conversation.set_thinking(effort != "none");
}

}  // namespace

Value message_of(std::string_view role, std::string_view content) {
  if (const auto offset = text::find_invalid_utf8(content)) {
    fail("the message is not valid UTF-8 at byte offset {}; convert it to UTF-8", *offset);
  }
  return Dict{{"role", role}, {"content", content}};
}

void Conversation::add(std::string_view role, std::string_view content) {
  messages.push_back(message_of(role, content));
}

void Conversation::set_thinking(bool thinks) {
  // Templates call the switch by either name.
  Value setting = variables.get("enable_thinking");
  if (setting.is_absent()) setting = variables.get("thinking");
  if (setting.is_absent()) setting = thinks;
  for (const char* key : {"enable_thinking", "thinking"}) {
    if (variables.get(key).is_absent()) variables.set(key, setting);
  }
  skips_reasoning = !setting.is_true();
}

Conversation read_conversation(const Dict& request, const ChatTemplate& chat, bool is_trusted) {
  const Value messages = request.get("messages");
  if (!messages.is(Kind::List) || !messages.is_true())
    fail_field("messages", "should be a list of at least one message");
  const bool continues = flag_in(request, "continue_final_message", false);
  Conversation conversation{
      .tools = read_tools(request.get("tools")),
      .variables = read_variables(request.get("chat_template_kwargs"), is_trusted),
      .add_generation_prompt = flag_in(request, "add_generation_prompt", !continues),
      .continue_final_message = continues};
  if (continues && conversation.add_generation_prompt)
    fail_field("continue_final_message", "and add_generation_prompt cannot both be true");
  for (const Value& message : messages.list()) {
    conversation.messages.push_back(
        read_message(message, chat, fmt::format("messages[{}]", conversation.messages.size())));
  }
  if (const Value documents = request.get("documents"); !documents.is_absent()) {
    list_at(documents, "documents");
    conversation.variables.set("documents", documents);
  }
  read_reasoning_effort(request, conversation);
  return conversation;
}

Dict with_trusted_special_tokens(Dict variables) {
  for (const char* key : kSpecialTokenNames) {
    if (const Value token = variables.get(key); token.is(Kind::String))
      variables.set(key, text::MarkedText::trusted(token.string()));
  }
  return variables;
}

}  // namespace chaski::chat
