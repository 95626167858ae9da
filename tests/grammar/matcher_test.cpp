#include <atomic>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "grammar/compiler.h"
#include "grammar/regex.h"
#include "grammar/schema/schema.h"

namespace chaski::grammar {
namespace {

constexpr std::uint64_t kMiB = 1 << 20;
// Its states remember where each of the last 60 vowels was, so nearly every token makes new ones.
constexpr std::string_view kAmbiguous = "[a-z ]*[aeiou][a-z ]{60}[0-9]";

std::mt19937 seeded(int seed) {
  return std::mt19937(seed);
}

/// Every byte, and then words.
std::shared_ptr<const TokenIndex> vocabulary(int words) {
  std::mt19937 random = seeded(1);
  std::vector<std::string> tokens(256 + words);
  for (int byte = 0; byte < 256; ++byte) tokens[byte] = std::string(1, static_cast<char>(byte));
  for (int word = 0; word < words; ++word) {
    for (std::size_t size = 2 + random() % 8; size > 0; --size)
      tokens[256 + word] += "aeioubcdlmnrst \""[random() % 16];
  }
  return std::make_shared<TokenIndex>(std::move(tokens));
}

std::shared_ptr<Matcher> matcher_of(std::string_view regex,
                                    const std::shared_ptr<const TokenIndex>& index,
                                    const std::shared_ptr<Budget>& budget) {
  const auto account = std::make_shared<Account>(budget);
  Grammar grammar(account->kept());
  const Term root = add_regex(regex, false, grammar).term;
  return std::make_shared<Matcher>(std::move(grammar), root, index, account);
}

std::shared_ptr<Budget> budget_of(std::uint64_t bytes) {
  auto budget = std::make_shared<Budget>();
  budget->set_limit(bytes);
  return budget;
}

/// The masks along a random reply that has no digit.
std::vector<std::uint32_t> masks_of_reply(Matcher& matcher, int tokens, int seed) {
  std::mt19937 random = seeded(seed);
  std::vector<std::uint32_t> masks;
  for (Matcher::State state = Matcher::kStart; tokens > 0 && !matcher.must_end(state); --tokens) {
    const std::size_t first = masks.size();
    matcher.append_mask(state, masks);
    TokenId token = 0;
    do {
      token = static_cast<TokenId>(random() % (32 * (masks.size() - first)));
    } while ((masks[first + token / 32] >> token % 32 & 1) == 0 || (token >= '0' && token <= '9'));
    state = matcher.after(state, token);
  }
  return masks;
}

Compiler compiler_of_bytes() {
  return {std::make_shared<tokenizer::Tokenizer>(tokenizer::Tokenizer::of_bytes()), 256};
}

StructuredOutput long_choice(char letter, std::size_t size) {
  return {.choice = {std::string(size, letter)}};
}

TEST(Matcher, ASmallBudgetChangesNoMask) {
  const auto index = vocabulary(500);
  const auto small = budget_of(kMiB);
  const auto roomy = matcher_of(kAmbiguous, index, budget_of(128 * kMiB));
  std::vector<std::shared_ptr<Matcher>> live;
  for (int reply = 0; reply < 4; ++reply) {
    live.push_back(matcher_of(kAmbiguous, index, small));
    EXPECT_EQ(masks_of_reply(*live.back(), 30, reply), masks_of_reply(*roomy, 30, reply));
    EXPECT_LE(small->bytes(), kMiB);
  }
  EXPECT_GT(roomy->bytes(), kMiB);
  live.clear();
  EXPECT_EQ(small->bytes(), 0);
}

TEST(Matcher, IdleMatchersGoBeforeLiveOnes) {
  Compiler compiler = compiler_of_bytes();
  compiler.limit_bytes(2 * kMiB);
  const auto live = compiler.matcher_for(long_choice('!', 20'000));
  const std::weak_ptr<Matcher> idle = compiler.matcher_for(long_choice('?', 10'000));
  EXPECT_FALSE(idle.expired());
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    compiler.matcher_for(long_choice(letter, 10'000));
    EXPECT_LE(compiler.bytes(), 2 * kMiB);
  }
  EXPECT_TRUE(idle.expired());
  EXPECT_NE(live->after(Matcher::kStart, '!'), Matcher::kDead);
  EXPECT_EQ(compiler.matcher_for(long_choice('!', 20'000)), live);
}

TEST(Matcher, TheLargestFailsAndSmallOnesGoOn) {
  const auto index = vocabulary(0);
  const auto budget = budget_of(kMiB);
  const auto large = matcher_of(std::string(40'000, 'a'), index, budget);
  const Matcher::State state = large->after(Matcher::kStart, 'a');
  std::vector<std::shared_ptr<Matcher>> small;
  while (large->bytes() > 0) {
    small.push_back(matcher_of(std::string(2'000, 'b'), index, budget));
    ASSERT_LE(budget->bytes(), kMiB);
  }
  EXPECT_THROW(large->after(state, 'a'), OverBudget);
  EXPECT_FALSE(large->may_end(state) || large->must_end(state));
  EXPECT_THROW(matcher_of(std::string(100'000, 'a'), index, budget), OverBudget);
  for (const auto& matcher : small) EXPECT_EQ(masks_of_reply(*matcher, 5, 1).size(), 5 * 8);
}

TEST(Matcher, ThreadsShareABudgetAndAMatcher) {
  const auto index = vocabulary(200);
  const auto budget = budget_of(kMiB / 2);
  const auto ordinary = matcher_of("[a-z ]{1,400}", index, budget);
  const std::vector<std::uint32_t> expected = masks_of_reply(*ordinary, 30, 1);
  std::atomic<int> right = 0, refused = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 0; round < 3; ++round) {
          right += masks_of_reply(*ordinary, 30, 1) == expected ? 1 : 0;
          try {
            masks_of_reply(*matcher_of("[a-z ]*[aeiou][a-z ]{600}[0-9]", index, budget), 200,
                           round);
          } catch (const OverBudget&) {
            ++refused;
          }
        }
      });
    }
  }
  EXPECT_EQ(right, 12);
  EXPECT_GT(refused, 0);
  EXPECT_EQ(budget->bytes(), ordinary->bytes());
}

TEST(Matcher, ReferencesCannotMultiplyTheWorkOfCompiling) {
  std::string uses = "true";
  for (int use = 0; use < 1000; ++use) uses += R"(, {"$ref": "#/$defs/a", "type": "string"})";
  const std::string schema = fmt::format(
      R"({{"$defs": {{"a": {{"const": "{}"}}}}, "anyOf": [{}]}})", std::string(60'000, 'a'), uses);
  Compiler compiler = compiler_of_bytes();
  try {
    compiler.matcher_for({schema});
    FAIL();
  } catch (const FieldError& error) {
    EXPECT_NE(error.problem().find("steps to compile"), std::string::npos) << error.what();
  }
  EXPECT_EQ(compiler.bytes(), 0);
}

TEST(Matcher, LargeRealSchemasFitALargeVocabulary) {
  std::string values = "null", properties = R"("id": {"type": "integer", "minimum": 0})";
  for (int i = 0; i < 5000; ++i) values += fmt::format(R"(, "item {}")", i);
  for (int i = 0; i < 500; ++i)
    properties += fmt::format(R"(, "note{}": {{"type": "string", "maxLength": 200}})", i);
  const auto index = vocabulary(150'000);
  for (const std::string& schema :
       {R"({"enum": [)" + values + "]}", R"({"properties": {)" + properties + "}}",
        std::string(R"({"pattern": "[a-z]{2,40}\\.com", "maxLength": 255})"),
        std::string(R"({"pattern": ".{1,500}"})")}) {
    const auto account = std::make_shared<Account>(budget_of(64 * kMiB));
    Grammar grammar(account->kept());
    JsonTerms json(grammar);
    const Term root = add_schema(schema, json, grammar).term;
    Matcher matcher(std::move(grammar), root, index, account);
    Matcher::State state = Matcher::kStart;
    std::vector<std::uint32_t> masks;
    const std::string_view reply =
        schema.starts_with(R"({"prop)") ? R"({"id":1,"note7":"a)" : R"("item 12)";
    for (const char byte : reply) {
      matcher.append_mask(state, masks);
      state = matcher.after(state, byte);
      ASSERT_NE(state, Matcher::kDead) << schema.substr(0, 40);
    }
  }
}

}  // namespace
}  // namespace chaski::grammar
