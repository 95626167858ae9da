#include "chat/template.h"
#include "fuzz/fuzz.h"

void chaski::testing::fuzz(std::string_view input) {
  chat::Conversation conversation{
      .tools =
          jinja::List{jinja::Dict{{"type", "function"}, {"function", jinja::Dict{{"name", "f"}}}}}};
  conversation.add("user", " Hello, 驿站 ");
  conversation.add("assistant", "<think>a</think>b");
  chat::ChatTemplate{"fuzz", std::string(input), "", {{"bos_token", "<s>"}}}.render(conversation);
}
