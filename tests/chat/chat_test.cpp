#include "chat/jinja/render.h"
#include "chat/template.h"
#include "support/refusal.h"
#include "support/word_tokenizer.h"

namespace chaski::chat {
namespace {

using testing::refuses_with;

auto rendering(const std::string& source) {
  return [source] { jinja::render(source, {}); };
}

std::string repeated(const std::string& text, int times) {
  std::string whole;
  while (times-- > 0) whole += text;
  return whole;
}

TEST(Jinja, NamesWhatItDoesNotSupport) {
  EXPECT_THAT(rendering("\n{% include 'x' %}"), refuses_with("line 2", "include"));
  EXPECT_THAT(rendering("{{ 1 | wordwrap }}"), refuses_with("wordwrap"));
  EXPECT_THAT(rendering("{{ 1 is prime }}"), refuses_with("prime"));
  EXPECT_THAT(rendering("{{ 'a'.zfill(3) }}"), refuses_with("zfill"));
}

TEST(Jinja, CannotRunWithoutBound) {
  EXPECT_THAT(
      rendering(
          "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"),
      refuses_with("steps"));
  EXPECT_THAT(rendering("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
              refuses_with("too deep"));
  EXPECT_THAT(rendering("{{ range(10 ** 9) }}"), refuses_with("range"));
  for (const char* opening : {"(", "[", "not ", "-", "1 + ", "x if y else "}) {
    EXPECT_THAT(rendering("{{ " + repeated(opening, 50'000) + "1 }}"), refuses_with("too deep"));
  }
  EXPECT_THAT(rendering(repeated("{% if 1 %}", 50'000)), refuses_with("too deep"));
}

TEST(Jinja, CannotAllocateWithoutBound) {
  const auto growing = [](const std::string& start, const std::string& next) {
    return rendering("{% set n = namespace(x=" + start +
                     ") %}{% for i in range(999) %}{% set n.x = " + next + " %}{% endfor %}");
  };
  EXPECT_THAT(rendering("{{ 'a' * 10 ** 12 }}"), refuses_with("grows past"));
  EXPECT_THAT(growing("'ab'", "n.x + n.x"), refuses_with("grows past"));
  EXPECT_THAT(growing("'aaa'", "n.x.replace('a', n.x)"), refuses_with("grows past"));
  EXPECT_THAT(growing("1", "[n.x, n.x]"), refuses_with("line 1"));
  EXPECT_THAT(growing("1", "[n.x]"), refuses_with("levels deep"));
  EXPECT_THAT(growing("1", "[n]"), refuses_with("namespace"));
}

std::string in_format(const std::string& name) {
  Conversation conversation;
  conversation.add("system", "S");
  conversation.add("user", "U");
  conversation.add("assistant", "A");
  conversation.add("user", "V");
  const ChatTemplate chat{.special_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}}};
  return chat.replaced_by(name).render(conversation);
}

TEST(ChatFormats, AreThePublishedOnes) {
  EXPECT_EQ(in_format("llama2"),
            "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST] A </s><s>[INST] V [/INST]");
  EXPECT_EQ(in_format("mistral"), "<s>[INST] S\n\nU [/INST] A</s>[INST] V [/INST]");
  EXPECT_THAT(
      in_format("chatml"),
      ::testing::EndsWith("A<|im_end|>\n<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n"));
  EXPECT_THAT(in_format("llama3"),
              ::testing::StartsWith(
                  "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"));
}

TEST(ChatFormats, AreChosenByTheVocabulary) {
  EXPECT_EQ(likely_chat_format(testing::word_tokenizer({"<|im_start|>"}), "llama"), "chatml");
  EXPECT_EQ(likely_chat_format(testing::word_tokenizer({}), "llama"), "llama2");
}

}  // namespace
}  // namespace chaski::chat
