#include "server/openai/conversation.h"

#include "base/error.h"
#include "server/openai/request_fields.h"
#include "text/jinja/spelling.h"

namespace chaski::server::openai {
namespace {

text::ChatTemplate template_for(const ServedModel& model, Body& body) {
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

text::Conversation conversation_in(const ServedModel& model, Body& body,
                                   const text::ChatTemplate& chat) {
  for (const std::string_view key : text::kConversationFields) body.raw(std::string(key));
  // These are read from the text, because a template prints keys in the order they were sent in.
  return text::read_conversation(
      jinja::members_from_json(body.text(), text::kConversationFields).value(), chat,
      model.options.trust_request_chat_template);
}

}  // namespace

ChatRequest read_chat(const ServedModel& model, Body& body, bool must_fit) {
  const jinja::Budget budget(jinja::Limits::for_input(body.text().size()));
  const text::ChatTemplate chat = template_for(model, body);
  text::Conversation conversation = conversation_in(model, body, chat);
  ChatRequest request{.tools = conversation.tools};
  if (!conversation.add_generation_prompt)
    request.continued = conversation.messages.back().dict().get("content").string();

  const text::ChatOptions options{
      .special_tokens_in_messages = model.options.special_tokens_in_messages,
      .encoding = read_encode_options(body, false),
      .check_text = [&](std::string_view text) {
        if (must_fit) check_may_fit(model, "messages", text);
      }};
  request.prompt = text::encode_chat(model.tokenizer, chat, std::move(conversation), options);
  return request;
}

}  // namespace chaski::server::openai
