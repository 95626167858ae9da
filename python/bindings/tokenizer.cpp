#include <nanobind/stl/pair.h>

#include "base/error.h"
#include "bindings.h"
#include "chat/jinja/spelling.h"
#include "chat/prompt.h"
#include "model/lora/adapter.h"
#include "model/model.h"

namespace chaski::python {
namespace {

using model::Model;

using TextAndIds = std::pair<std::string, std::vector<TokenId>>;

/// Conversations come as JSON, which keeps the order of their keys.
jinja::Dict parsed(std::string_view json) {
  const std::optional<jinja::Value> value = jinja::from_json(json);
  if (!value) fail("a conversation should be plain data, and not nest too deep");
  return value->dict();
}

/// Reads the request as the server does.
TextAndIds encode_chat(const Model& model, const std::string& choice, std::string_view request,
                       bool special_tokens_in_messages, const model::Adapter* adapter) {
  const chat::ChatTemplate chat = model.chat_template(choice, adapter);
  chat::ChatPrompt prompt = chat::encode_chat(
      model.require_tokenizer(), chat, chat::read_conversation(parsed(request), chat, true),
      {.special_tokens_in_messages = special_tokens_in_messages});
  return {std::move(prompt.text), std::move(prompt.tokens)};
}

/// Gives the template its arguments unchanged, as transformers does.
std::variant<std::string, std::vector<TokenId>> apply_chat_template(
    const Model& model, const std::string& choice, std::string_view request, bool tokenizes,
    bool special_tokens_in_messages) {
  const jinja::Dict given = parsed(request);
  const chat::Conversation conversation{
      .messages = given.get("messages").list(),
      .tools = given.get("tools"),
      .variables = chat::with_trusted_special_tokens(given.get("chat_template_kwargs").dict()),
      .add_generation_prompt = given.get("add_generation_prompt").is_true(),
      .continue_final_message = given.get("continue_final_message").is_true()};
  const chat::ChatTemplate chat = model.chat_template(choice);
  if (!tokenizes) return chat.render(conversation);
  return chat::encode_chat(
             model.require_tokenizer(), chat, conversation,
             {.special_tokens_in_messages = special_tokens_in_messages, .built_in_prompts = false})
      .tokens;
}

}  // namespace

void bind_tokenizer(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def(
          "encode",
          [](const Model& model, std::string_view text, bool add_special) {
            return model.require_tokenizer().encode(text, {add_special});
          },
          WithoutGil())
      .def("decode",
           [](const Model& model, const std::vector<TokenId>& tokens, bool skip_special) {
             return model.require_tokenizer().decode(tokens, skip_special);
           })
      .def("piece",
           [](const Model& model, TokenId token) {
             const std::string bytes(model.require_tokenizer().bytes_of(token));
             return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
           })
      .def("spelling", [](const Model& model,
                          TokenId token) { return model.require_tokenizer().spelling(token); })
      .def("find",
           [](const Model& model, std::string_view spelling) {
             return model.require_tokenizer().find(spelling);
           })
      .def("special_tokens",
           [](const Model& model) { return model.chat_template().special_tokens; })
      .def("vocabulary_size", [](const Model& model) { return model.require_tokenizer().size(); })
      .def("has_tokenizer", [](const Model& model) { return model.tokenizer != nullptr; })
      .def("encode_chat", &encode_chat, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           WithoutGil())
      .def("apply_chat_template", &apply_chat_template, WithoutGil());
}

}  // namespace chaski::python
