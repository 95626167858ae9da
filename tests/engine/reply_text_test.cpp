#include "engine/decoding/reply_text.h"

#include <gmock/gmock.h>

#include "support/word_tokenizer.h"

namespace chaski::engine {
namespace {

using ::testing::ElementsAre;

/// The text that each word releases, up to a stop.
std::vector<std::string> pieces(const std::vector<std::string>& words,
                                const SamplingParams& sampling) {
  const tokenizer::Tokenizer tokenizer = testing::word_tokenizer(words);
  const PreparedRequest request = prepare({{'x'}, sampling}, &tokenizer, tokenizer.size(), nullptr);
  ReplyText text(&tokenizer, request);
  std::vector<std::string> released;
  for (const std::string& word : words) {
    if (text.push(*tokenizer.find(word), true, released.emplace_back()) != nullptr) return released;
  }
  released.push_back(text.finish());
  return released;
}

TEST(ReplyText, StopsInsideALongerToken) {
  EXPECT_THAT(pieces({"Done", ".\n", "more"}, {.stop = {"\n"}}), ElementsAre("Done", "."));
  EXPECT_THAT(pieces({"The", "▁report", "s"}, {.stop = {"port"}}), ElementsAre("The", " re"));
}

TEST(ReplyText, ReleasesNoPartOfAStopThatSpansTokens) {
  EXPECT_THAT(pieces({"A.\n", "Question", ":▁why"}, {.stop = {"\nQuestion:"}}),
              ElementsAre("A.", "", ""));
}

TEST(ReplyText, ReleasesAFalseStart) {
  EXPECT_THAT(pieces({"po", "st", "po"}, {.stop = {"port"}}), ElementsAre("", "post", "", "po"));
}

TEST(ReplyText, TheStopThatEndsFirstWins) {
  EXPECT_THAT(pieces({"abcd"}, {.stop = {"abcd", "bc"}}), ElementsAre("a"));
}

TEST(ReplyText, StopsAtASpecialTokenThatItLeavesOut) {
  const tokenizer::Tokenizer tokenizer = testing::word_tokenizer({"a", "b"});
  const auto text_until_stop = [&](const std::string& stop) {
    const PreparedRequest request =
        prepare({{'x'}, {.stop = {stop}}}, &tokenizer, tokenizer.size(), nullptr);
    ReplyText reply(&tokenizer, request);
    std::string text;
    for (const char* word : {"a", "</s>", "a", "</s>", "b", "a"}) {
      if (reply.push(*tokenizer.find(word), true, text) != nullptr) return text;
    }
    return text + reply.finish();
  };
  EXPECT_EQ(text_until_stop("</s>"), "a");
  EXPECT_EQ(text_until_stop("a</s>b"), "a");
  EXPECT_EQ(text_until_stop("</s>b"), "aa");
  EXPECT_EQ(text_until_stop("</s>c"), "aaba");
  EXPECT_EQ(text_until_stop("s"), "aaba");
}

TEST(ReplyText, CanIncludeTheStop) {
  EXPECT_THAT(pieces({"re", "ports"}, {.stop = {"port"}, .include_stop_str_in_output = true}),
              ElementsAre("re", "port"));
}

}  // namespace
}  // namespace chaski::engine
