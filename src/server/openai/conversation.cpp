#include "server/openai/conversation.h"

#include <algorithm>

#include "base/error.h"
#include "chat/jinja/spelling.h"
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
  if (source.empty()) return model.chat;
  if (!model.options.trust_request_chat_template) {
    fail_field(field,
               "is not run unless the server is started with --trust-request-chat-template; "
               "--chat-template sets one for all requests");
  }
  return {field, std::move(source), "", model.chat.special_tokens};
}

chat::Conversation conversation_in(const ServedModel& model, Body& body,
                                   const chat::ChatTemplate& chat) {
  for (const std::string_view key : chat::kConversationFields) body.raw(std::string(key));
  // These are read from the text, because a template prints keys in the order they were sent in.
  return chat::read_conversation(
      jinja::members_from_json(body.text(), chat::kConversationFields).value(), chat,
      model.options.trust_request_chat_template);
}

/// The limits of rendering, whose memory is added to the request's.
jinja::Limits reserve_rendering(const ServedModel& model, Body& body) {
  constexpr std::uint64_t kTemplateBytes = 1 << 20;
  // The values of dense JSON, also inside the arguments of a call, are far larger than their text.
  constexpr std::uint64_t kBytesPerBodyByte = 96;
  jinja::Limits limits = jinja::Limits::for_input(body.text().size());
  // The server's own template needs little beside the conversation.
  if (!model.options.trust_request_chat_template) {
    limits.max_memory_bytes = std::min<std::uint64_t>(
        limits.max_memory_bytes, kTemplateBytes + kBytesPerBodyByte * body.text().size());
  }
  body.memory().add(limits.max_memory_bytes);
  return limits;
}

}  // namespace

ChatRequest read_chat(const ServedModel& model, Body& body, bool must_fit) {
  const jinja::Budget budget(reserve_rendering(model, body));
  const chat::ChatTemplate chat = template_for(model, body);
  chat::Conversation conversation = conversation_in(model, body, chat);
  ChatRequest request{.tools = conversation.tools};
  if (!conversation.add_generation_prompt)
    request.continued = conversation.messages.back().dict().get("content").string();

  const chat::ChatOptions options{
      .special_tokens_in_messages = model.options.special_tokens_in_messages,
      .encoding = {.add_special = body.get("add_special_tokens", false),
                   .max_word_length = kMaxWordLength},
      .check_text = [&](std::string_view text) {
        if (must_fit) model.check_may_fit("messages", text);
        body.memory().add(encoding_bytes(text));
      }};
  request.prompt = chat::encode_chat(model.tokenizer, chat, std::move(conversation), options);
  return request;
}

}  // namespace chaski::server::openai
