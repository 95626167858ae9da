#include "chat/jinja/render.h"
#include "chat/reply_parser.h"
#include "chat/template.h"
#include "support/refusal.h"
#include "support/word_tokenizer.h"

namespace chaski::chat {
namespace {

using ::testing::ElementsAre;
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

/// Also checks that every size of piece gives the same parts.
ReplyParts parts_of(std::string_view reply, const ReplySyntax& syntax = {true, false, true, true}) {
  const ReplyParts whole = ReplyParser(syntax).push(reply, true);
  for (std::size_t size = 1; size < reply.size(); ++size) {
    ReplyParser parser(syntax);
    ReplyParts joined;
    for (std::size_t at = 0; at < reply.size(); at += size) {
      const ReplyParts piece = parser.push(reply.substr(at, size), at + size >= reply.size());
      joined.reasoning += piece.reasoning;
      joined.content += piece.content;
      joined.calls.insert(joined.calls.end(), piece.calls.begin(), piece.calls.end());
    }
    EXPECT_EQ(joined.reasoning, whole.reasoning);
    EXPECT_EQ(joined.content, whole.content);
    EXPECT_EQ(joined.calls, whole.calls);
  }
  return whole;
}

TEST(ReplyParser, SplitsReasoningContentAndCalls) {
  const ReplyParts parts = parts_of(
      "<think>\na < b\n</think>\n\nSo.\n<tool_call>\n{\"name\": \"f\", \"arguments\": "
      "{\"z\":\"</tool_call>\",\"a\":1}}\n</tool_call>\n<tool_call>{\"name\": \"g\"}");
  EXPECT_EQ(parts.reasoning, "a < b");
  EXPECT_EQ(parts.content, "So.");
  EXPECT_THAT(parts.calls,
              ElementsAre(ToolCall{"f", R"({"z": "</tool_call>", "a": 1})"}, ToolCall{"g", "{}"}));
}

TEST(ReplyParser, ReadsLlamasCalls) {
  EXPECT_THAT(
      parts_of(
          R"(<|python_tag|>{"name": "f", "parameters": {"a": ";"}}; {"name": "g", "parameters": {}})")
          .calls,
      ElementsAre(ToolCall{"f", R"({"a": ";"})"}, ToolCall{"g", "{}"}));
}

TEST(ReplyParser, LeavesEverythingElseAsItWas) {
  for (const char* reply :
       {" <thin", "a <think>b</think> ", R"( {"name": "Ana"})", "a \n<tool_call>oops</tool_call> b",
        "<tool_call>{\"name\": ", "<<tool"}) {
    EXPECT_EQ(parts_of(reply).content, reply);
  }
}

TEST(ReplyParser, GoesOnFromReasoningThatThePromptOpened) {
  EXPECT_EQ(parts_of("why</think>so", {true, true}).reasoning, "why");
}

}  // namespace
}  // namespace chaski::chat
