#include "chat/default_variables.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "chat/conversation.h"
#include "chat/jinja/spelling.h"
#include "chat/template.h"

namespace chaski::chat {

jinja::Dict read_default_variables(const std::string& json) {
  constexpr std::string_view kFlag = "--default-chat-template-kwargs";
  if (json.empty()) return {};
  const std::optional<jinja::Value> variables = jinja::from_json(json);
  if (!variables || !variables->is(jinja::Value::Kind::Dict))
    fail(R"({} takes a JSON object, such as {{"enable_thinking": false}})", kFlag);
  if (variables->dict().find("chat_template") != nullptr)
    fail("{} cannot set chat_template; give --chat-template", kFlag);
  try {
    const jinja::Dict message{{"role", "user"}, {"content", ""}};
    read_conversation({{"messages", jinja::List{message}}, {"chat_template_kwargs", *variables}},
                      {});
  } catch (const Error& error) {
    fail("{}: {}", kFlag, error.what());
  }
  return variables->dict();
}

void add_default_variables(const jinja::Dict& defaults, jinja::Dict& request,
                           bool chooses_reasoning) {
  constexpr std::array kReasoningKeys = {"enable_thinking", "thinking", "reasoning_effort"};
  const jinja::Value given = request.get("chat_template_kwargs");
  // What is no object is refused when the conversation is read.
  if (defaults.size() == 0 || !(given.is_absent() || given.is(jinja::Value::Kind::Dict))) return;
  jinja::Dict variables = given.is_absent() ? jinja::Dict() : given.dict();
  const auto is_given = [&](std::string_view key) { return !variables.get(key).is_absent(); };
  chooses_reasoning = chooses_reasoning || request.get("reasoning_effort").is_true() ||
                      std::ranges::any_of(kReasoningKeys, is_given);
  for (const auto& [key, value] : defaults) {
    const bool is_of_reasoning = std::ranges::count(kReasoningKeys, key.string()) > 0;
    if (!is_given(key.string()) && !(is_of_reasoning && chooses_reasoning))
      variables.set(key, value);
  }
  request.set("chat_template_kwargs", std::move(variables));
}

}  // namespace chaski::chat
