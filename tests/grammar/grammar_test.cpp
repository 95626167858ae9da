#include <random>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "grammar/matcher.h"
#include "grammar/schema/schema.h"

namespace chaski::grammar {
namespace {

Automaton automaton_of(const std::string& schema) {
  Grammar grammar;
  JsonTerms json(grammar);
  const Term root = add_schema(schema, json, grammar).term;
  grammar.prune(root);
  Automaton automaton(std::move(grammar), root);
  automaton.allow_work(kUnbounded);
  return automaton;
}

Automaton::State after(Automaton& automaton, Automaton::State state, std::string_view text) {
  for (const unsigned char byte : text) state = automaton.after(state, byte);
  return state;
}

bool takes(Automaton& automaton, std::string_view text) {
  return automaton.may_end(after(automaton, Automaton::kStart, text));
}

TEST(Grammar, BoundedNumbersAreExactlyThoseInRange) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp,bugprone-random-generator-seed)
  for (int trial = 0; trial < 30; ++trial) {
    const int low = static_cast<int>(random() % 2400) - 1200;
    const int high = low + static_cast<int>(random() % 1300);
    Automaton whole = automaton_of(
        fmt::format(R"({{"type": "integer", "minimum": {}, "maximum": {}}})", low, high));
    Automaton parts = automaton_of(
        fmt::format(R"({{"exclusiveMinimum": {}, "maximum": {}}})", low / 100.0, high / 100.0));
    for (int value = low - 110; value <= high + 110; ++value) {
      ASSERT_EQ(takes(whole, std::to_string(value)), value >= low && value <= high) << value;
      ASSERT_EQ(takes(parts, fmt::format("{:.2f}", value / 100.0)), value > low && value <= high)
          << value;
    }
  }
}

TEST(Grammar, AnyJsonValueIsTakenAndNothingElse) {
  Automaton automaton = automaton_of("{}");
  for (const char* text :
       {"-1.5e+3", R"("\u00e9\n日")", "{\n  \"a\": [[], {}, null],\n  \"b\":true\n}"})
    EXPECT_TRUE(takes(automaton, text)) << text;
  for (const char* text : {"01", "[1,]", "{a:1}", "\"\n\"", R"("\ud800")", "\"\xED\xA0\x80\"",
                           "\"\xC0\x80\"", "[1,  2]", "[[]"})
    EXPECT_FALSE(takes(automaton, text)) << text;
}

void check_masks(const std::string& schema) {
  const std::vector<std::string> tokens = {
      "",    "a",  "a", "ab",  "abc", "abcdefg", "日本", "\xE6", "\x97\xA5", "\"", "a\"",
      "\",", "\\", "n", "\\n", "[",   "[\"",     "]",    ",",    " ",        "\n", "1"};
  const TokenIndex index(tokens);
  Automaton automaton = automaton_of(schema);
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp,bugprone-random-generator-seed)
  for (Automaton::State state = Automaton::kStart, step = 0; step < 3000; ++step) {
    const Mask mask = index.allowed(automaton, state);
    std::vector<Automaton::State> next;
    for (std::size_t token = 1; token < tokens.size(); ++token) {
      const Automaton::State reached = after(automaton, state, tokens[token]);
      ASSERT_EQ((mask[0] >> token & 1) != 0, reached != Automaton::kDead) << tokens[token];
      if (reached != Automaton::kDead) next.push_back(reached);
    }
    state = next.empty() || step % 30 == 0 ? Automaton::kStart : next[random() % next.size()];
  }
}

TEST(Grammar, AMaskHoldsJustTheTokensThatLeadOn) {
  check_masks(
      R"({"items": {"anyOf": [{"minLength": 2, "maxLength": 4}, {"const": "abcdefg"}, {"type": "array"}]}})");
  check_masks(R"({"items": {"pattern": "bc|^n|1$", "maxLength": 8}})");
  check_masks(R"({"items": {"pattern": "a{1,3}b"}})");
}

}  // namespace
}  // namespace chaski::grammar
