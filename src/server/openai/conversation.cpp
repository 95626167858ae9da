#include "server/openai/conversation.h"

#include <algorithm>

#include "base/error.h"
#include "chat/default_variables.h"
#include "chat/jinja/spelling.h"
#include "model/lora/adapter.h"
#include "server/request_cost.h"

namespace chaski::server::openai {
namespace {

chat::ChatTemplate template_for(const ServedModel& model, Body& body) {
  std::string field = "chat_template";
  auto source = body.get<std::string>(field, "");
  if (const auto variables = body.child("chat_template_kwargs"); variables && source.empty()) {
    source = variables->get<std::string>(field, "");
    field = "chat_template_kwargs.chat_template";
  }
  if (source.empty() && body.adapter() && model.options.chat_template.empty())
    return body.adapter()->trained_with.in_place_of(model.chat);
  if (source.empty()) return model.chat;
  if (!model.options.trust_request_chat_template) {
    fail_field(field,
               "is not run unless the server is started with --trust-request-chat-template; "
               "--chat-template sets one for all requests");
  }
  return {field, std::move(source), "", model.chat.special_tokens};
}

chat::Conversation conversation_in(const ServedModel& model, Body& body,
                                   const chat::ChatTemplate& chat, const ChatSource& source) {
  jinja::Dict fields =
      source.translate ? source.translate() : body.members_as_sent(chat::kConversationFields);
  if (source.translate) fields.set("chat_template_kwargs", body.as_sent({"chat_template_kwargs"}));
  chat::add_default_variables(model.default_variables, fields, source.thinks.has_value());
  chat::Conversation conversation =
      chat::read_conversation(fields, chat, model.options.trust_request_chat_template);
  if (source.thinks) conversation.set_thinking(*source.thinks);
  return conversation;
}

/// The limits of rendering, whose memory is added to the request's.
jinja::Limits reserve_rendering(const ServedModel& model, Body& body, std::size_t input_bytes) {
  constexpr std::uint64_t kTemplateBytes = 1 << 20;
  // The values of dense JSON, also inside the arguments of a call, are far larger than their text.
  constexpr std::uint64_t kBytesPerBodyByte = 96;
  jinja::Limits limits = jinja::Limits::for_input(input_bytes);
  // The server's own template needs little beside the conversation.
  if (!model.options.trust_request_chat_template) {
    limits.max_memory_bytes = std::min<std::uint64_t>(
        limits.max_memory_bytes, kTemplateBytes + kBytesPerBodyByte * input_bytes);
  }
  body.memory().add(limits.max_memory_bytes);
  return limits;
}

/// A tool's arguments are an object, whatever its schema says.
std::string schema_of_arguments(const jinja::Value& given) {
  jinja::Dict parameters;
  if (given.is(jinja::Value::Kind::Dict)) parameters = given.dict();
  if (!given.is_true()) parameters.set("properties", jinja::Dict());
  parameters.set("type", "object");
  return to_json(jinja::Value(parameters));
}

void add_calls(const ChatRequest& chat, const ToolChoice& choice, StructuredOutput& format) {
  const bool is_required = choice.mode == ToolChoice::Mode::Required;
  if (!chat.tools.is_true()) {
    if (is_required) fail_field("tool_choice", "needs tools");
    return;
  }
  // As with OpenAI, a required call takes the place of the formatted reply.
  if (is_required) format = {};
  format.requires_call = is_required;
  format.parallel_tool_calls = choice.allows_several;
  format.call_syntax = chat.prompt.reply.calls->names[0];
  std::set<std::string> missing = choice.names.value_or(std::set<std::string>());
  for (const jinja::Value& tool : chat.tools.list()) {
    const jinja::Value function = tool.dict().get("function");
    const std::string name = function.dict().get("name").string();
    if (choice.names && missing.erase(name) == 0) continue;
    format.tools.push_back({name, schema_of_arguments(function.dict().get("parameters"))});
  }
  if (!missing.empty())
    fail_field("tool_choice", "names \"{:.100}\", which is not among the tools", *missing.begin());
  if (is_required && format.tools.empty()) fail_field("tool_choice", "allows no tool");
}

}  // namespace

void add_reasoning_and_calls(const ServedModel& model, const ChatRequest& chat,
                             const ToolChoice& choice, StructuredOutput& format) {
  if (choice.mode != ToolChoice::Mode::None) add_calls(chat, choice, format);
  const chat::ReplySyntax& syntax = chat.prompt.reply;
  // A model that is not asked to reason gets no way round a form or a required call.
  const bool is_held = format.has_form() || choice.mode == ToolChoice::Mode::Required;
  if (model.options.reasoning_parser == "none" || (is_held && !syntax.expects_reasoning)) return;
  format.reasoning_syntax = syntax.reasoning->names[0];
  format.starts_reasoning = syntax.starts_reasoning;
}

ChatRequest read_chat(const ServedModel& model, Body& body, bool must_fit,
                      const ChatSource& source) {
  const jinja::Budget budget(
      reserve_rendering(model, body, body.text().size() + source.stored_bytes));
  const chat::ChatTemplate chat = template_for(model, body);
  const chat::Conversation conversation = conversation_in(model, body, chat, source);
  ChatRequest request{.tools = conversation.tools};
  if (!conversation.add_generation_prompt)
    request.continued = conversation.messages.back().dict().get("content").string();

  const chat::ChatOptions options{
      .special_tokens_in_messages = model.options.special_tokens_in_messages,
      .encoding = {.add_special = body.get("add_special_tokens", false),
                   .max_word_length = kMaxWordLength},
      .check_text =
          [&](std::string_view text) {
            if (must_fit) model.check_may_fit(source.field, text);
            body.memory().add(encoding_bytes(text));
          },
      .needs_known_calls = true,
      .call_syntax = reply::find_call_syntax(model.options.tool_call_parser),
      .reasoning_syntax = reply::find_reasoning_syntax(model.options.reasoning_parser)};
  request.prompt = chat::encode_chat(model.tokenizer, chat, conversation, options);
  return request;
}

}  // namespace chaski::server::openai
