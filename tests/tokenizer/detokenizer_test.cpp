#include "tokenizer/detokenizer.h"

#include "support/refusal.h"
#include "support/word_tokenizer.h"

namespace chaski::tokenizer {
namespace {

using ::testing::ElementsAre;

constexpr TokenId kEnd = 256, kOne = 257, kTwo = 258, kThree = 259;

std::vector<std::string> pieces(const std::vector<TokenId>& prompt,
                                const std::vector<TokenId>& reply, bool skip_special = true) {
  const Tokenizer tokenizer = testing::word_tokenizer({"▁one", "▁two", "▁three"});
  Detokenizer detokenizer(tokenizer, prompt, skip_special);
  std::vector<std::string> pieces;
  for (const TokenId token : reply) {
    if (std::string piece = detokenizer.push(token); !piece.empty()) pieces.push_back(piece);
  }
  if (std::string rest = detokenizer.finish(); !rest.empty()) pieces.push_back(rest);
  return pieces;
}

TEST(Detokenizer, SendsACharacterOnceItIsWhole) {
  EXPECT_THAT(pieces({}, Tokenizer::of_bytes().encode("饕餮🦩")), ElementsAre("饕", "餮", "🦩"));
}

TEST(Detokenizer, KeepsEverySpaceButTheTextsFirst) {
  EXPECT_THAT(pieces({}, {kOne, kTwo, kThree}), ElementsAre("one", " two", " three"));
  EXPECT_THAT(pieces({kOne}, {kTwo}), ElementsAre(" two"));
  EXPECT_THAT(pieces({kEnd}, {kTwo}), ElementsAre("two"));
}

TEST(Detokenizer, FinishesACharacterThatThePromptBegan) {
  EXPECT_THAT(pieces({kOne, 0xC3}, {0xA9}), ElementsAre("é"));
}

TEST(Detokenizer, ReplacesBytesThatAreNoCharacter) {
  EXPECT_THAT(pieces({}, {0xFF, 0xE9, 0xA5, 'a', 0xC3}),
              ElementsAre("\uFFFD", "\uFFFDa", "\uFFFD"));
}

TEST(Detokenizer, ShowsSpecialTokensOnlyWhenAsked) {
  EXPECT_THAT(pieces({}, {kOne, kEnd}), ElementsAre("one"));
  EXPECT_THAT(pieces({}, {kOne, kEnd}, false), ElementsAre("one", "</s>"));
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  EXPECT_THAT([] { Tokenizer::of_bytes().encode("caf\xE9"); }, testing::refuses_with("offset 3"));
}

}  // namespace
}  // namespace chaski::tokenizer
