#include <numeric>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/hashing_model.h"

namespace chaski::engine {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr TokenId kEndOfMessage = 7;

/// Messages of these sizes, each with its end token.
std::vector<TokenId> messages(std::initializer_list<int> sizes) {
  std::vector<TokenId> tokens;
  for (const int size : sizes) {
    tokens.insert(tokens.end(), size - 1, 0);
    tokens.push_back(kEndOfMessage);
  }
  return tokens;
}

std::vector<SnapshotPlace> places_in(const std::vector<TokenId>& prompt, CachedPrefix cached = {}) {
  return snapshot_places(prompt, cached, std::vector{kEndOfMessage}, 16);
}

TEST(SnapshotPlaces, AreAfterTheSystemPromptBeforeTheLastMessageAndNearTheEnd) {
  EXPECT_THAT(places_in(messages({1000, 500, 500, 300})),
              ElementsAre(SnapshotPlace{992, true}, SnapshotPlace{2000}, SnapshotPlace{2272}));
}

TEST(SnapshotPlaces, AreWherePromptsHaveParted) {
  EXPECT_THAT(places_in(messages({2000}), {0, 800}),
              ElementsAre(SnapshotPlace{800, true}, SnapshotPlace{1984}));
}

TEST(SnapshotPlaces, MustSaveEnoughTokens) {
  EXPECT_THAT(places_in(messages({20, 20})), IsEmpty());
  EXPECT_THAT(places_in(messages({1000, 200}), {992, 1008}), ElementsAre(SnapshotPlace{1184}));
}

/// Runs requests one at a time on a model with few slots for states.
class FewStates {
 public:
  explicit FewStates(int slots)
      : limits_{.step_rows = 100,
                .running = 1,
                .block_size = 16,
                .blocks = 4000,
                .prefix_caching = true,
                .states = slots},
        model_(limits_),
        scheduler_(limits_, {.max_size = 4000, .vocabulary = kVocabulary}) {}

  /// Returns how many tokens of the prompt it reused, and appends the reply.
  int ask(std::vector<TokenId>& tokens, int reply_size = 1) {
    scheduler_.add(0, prepared({tokens, {.max_tokens = reply_size}}));
    while (const Step* step = scheduler_.schedule()) scheduler_.commit(model_.run(*step));
    Completion reply;
    for (const Event& event : scheduler_.take_events()) reply.append(event.added);
    tokens.insert(tokens.end(), reply.token_ids.begin(), reply.token_ids.end());
    return reply.cached_tokens;
  }

  /// A prompt of 600 tokens that all share, and 200 of its own.
  int ask_anew(int key) {
    std::vector<TokenId> tokens(800);
    for (int i = 600; i < 800; ++i)
      tokens[i] = static_cast<TokenId>(random_bits(key, i) % kVocabulary);
    return ask(tokens);
  }

  EngineStats stats() const { return scheduler_.stats(); }

 private:
  SchedulerLimits limits_;
  HashingModel model_;
  Scheduler scheduler_;
};

TEST(Snapshots, OneFollowsAReplyAsItGrows) {
  FewStates engine(20);
  std::vector<TokenId> tokens(100);
  engine.ask(tokens, 1000);
  EXPECT_EQ(engine.stats().snapshots, 2);
  EXPECT_GT(engine.ask(tokens), 1100 - 64 - 16);
}

TEST(Snapshots, ASharedPrefixOutlastsTheTurnsOfAConversation) {
  FewStates engine(5);
  EXPECT_EQ(engine.ask_anew(1), 0);
  EXPECT_EQ(engine.ask_anew(2), 0);
  std::vector<TokenId> conversation(600);
  for (int turn = 0; turn < 20; ++turn) {
    const auto before = static_cast<int>(conversation.size());
    conversation.insert(conversation.end(), 100, 1);
    EXPECT_GE(engine.ask(conversation), before - 64);
  }
  EXPECT_EQ(engine.ask_anew(3), 592);
}

TEST(Snapshots, WithNoRoomForOneThePromptIsComputedAgain) {
  FewStates engine(1);
  for (int round = 0; round < 3; ++round) EXPECT_EQ(engine.ask_anew(1), 0);
  EXPECT_EQ(engine.stats().snapshots, 0);
}

TEST(Snapshots, AnEvictedOneLeavesNoPrefixBehind) {
  CacheManager cache({}, 8, 4, 3);
  for (TokenId first = 0; first < 50; ++first) {
    std::vector<TokenId> tokens(16);
    std::iota(tokens.begin(), tokens.end(), first);
    BlockTable table = cache.start(cache.match(0, tokens), 16, {{8}, {12}});
    Step step{.chunks = {{0, 16, 0, 0}}};
    cache.extend(table, 0, 16, step.copies);
    cache.publish(table, tokens);
    cache.advance_state(table, 0, step);
    cache.release(table);
  }
  EXPECT_EQ(cache.snapshots(), 2);
  EXPECT_EQ(cache.used_states(), 0);
  EXPECT_EQ(cache.known_prefixes(), 8);
}

}  // namespace
}  // namespace chaski::engine
