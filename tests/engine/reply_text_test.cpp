#include "engine/reply_text.h"

#include <gmock/gmock.h>

#include "support/word_tokenizer.h"

namespace chaski::engine {
namespace {

using ::testing::ElementsAre;

/// The text that each word releases, up to a stop.
std::vector<std::string> pieces(const std::vector<std::string>& words,
                                const SamplingParams& sampling) {
  const text::Tokenizer tokenizer = testing::word_tokenizer(words);
  const Request request{{'x'}, sampling};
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

TEST(ReplyText, CanIncludeTheStop) {
  EXPECT_THAT(pieces({"re", "ports"}, {.stop = {"port"}, .include_stop_str_in_output = true}),
              ElementsAre("re", "port"));
}

}  // namespace
}  // namespace chaski::engine
