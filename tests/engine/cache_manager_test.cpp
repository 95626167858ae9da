#include "engine/cache/cache_manager.h"

#include <numeric>
#include <set>

#include <gtest/gtest.h>

#include "engine/hashing_model.h"

namespace chaski::engine {
namespace {

std::vector<TokenId> counting(int size, TokenId first = 0) {
  std::vector<TokenId> tokens(size);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

std::vector<TokenId> joined(std::vector<TokenId> head, const std::vector<TokenId>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

class Caching : public ::testing::Test {
 protected:
  static constexpr int kBlockSize = 4, kWindow = 16;

  /// Takes a sequence through the cache in chunks of 8, and returns how many tokens it reused.
  int run(CacheManager& cache, const std::vector<TokenId>& tokens, int reply_size = 0) {
    const int size = static_cast<int>(tokens.size());
    const CacheManager::Match match = cache.match(0, std::span(tokens).first(size - 1));
    BlockTable table = cache.start(match, size - reply_size);
    std::vector<Step::BlockCopy> copies;
    for (int computed = cache.tokens_of(match); computed < size;) {
      cache.slide(table, computed);
      cache.extend(table, computed, size, copies);
      computed = cache.extend_into_free(table, std::min(size, computed + 8));
      cache.publish(table, std::span(tokens).first(computed));
      touched_.insert(table.blocks.begin(), table.blocks.end());
    }
    cache.release(table);
    return cache.tokens_of(match);
  }

  CacheManager mixed_{layout_with({ops::kNoWindow, kWindow, kWindow}), 1000, kBlockSize};
  std::set<int> touched_;
};

TEST_F(Caching, EvictsTheBlockReleasedLongestAgo) {
  CacheManager cache({}, 3, kBlockSize);
  const std::vector older = counting(4), newer = counting(4, 10);
  for (const auto& tokens : {older, newer, counting(8, 20)}) run(cache, tokens);
  EXPECT_EQ(cache.tokens_of(cache.match(0, older)), 0);
  EXPECT_EQ(cache.tokens_of(cache.match(0, newer)), 4);
}

TEST_F(Caching, AWindowTouchesFewBlocksHoweverLongTheSequence) {
  run(mixed_, counting(2000), 1000);
  // Besides its own span, each window keeps two windows' worth at the prompt's end.
  EXPECT_LE(touched_.size(), 2000 / kBlockSize + 2 * 5 * kWindow / kBlockSize);
}

TEST_F(Caching, WindowsReuseAPromptAndItsReply) {
  const std::vector prompt = counting(200), whole = counting(300);
  run(mixed_, whole, 100);
  EXPECT_EQ(run(mixed_, joined(whole, counting(9, 1000))), 300);
  EXPECT_EQ(run(mixed_, prompt), 196);
  EXPECT_EQ(run(mixed_, joined(counting(190), counting(50, 2000))), 188);
}

TEST_F(Caching, WindowsReuseAnEarlyPrefixOnceTwoSequencesHavePartedThere) {
  const auto question = [](TokenId first) { return joined(counting(100), counting(100, first)); };
  EXPECT_EQ(run(mixed_, question(1000)), 0);
  EXPECT_EQ(run(mixed_, question(2000)), 0);
  EXPECT_EQ(run(mixed_, question(3000)), 100);
}

TEST_F(Caching, APrefixThatIsComputedAgainOutlastsItsFirstCopy) {
  CacheManager cache(layout_with({ops::kNoWindow, kWindow}), 40, kBlockSize);
  const auto question = [](TokenId first) { return joined(counting(100), counting(60, first)); };
  for (const TokenId first : {1000, 2000}) EXPECT_EQ(run(cache, question(first)), 0);
  EXPECT_EQ(run(cache, question(3000)), 100);
}

TEST_F(Caching, PrefixesGoWithTheirLastBlocks) {
  CacheManager cache(layout_with({kWindow}), 8, kBlockSize);
  for (TokenId first = 0; first < 50; ++first) run(cache, counting(100, first));
  EXPECT_EQ(run(cache, counting(101, 49)), 100);
  EXPECT_LE(cache.known_prefixes(), 2 * 100 / kBlockSize);
  EXPECT_EQ(cache.used_blocks(), 0);
}

TEST(CacheLayout, GivesEachLayerOfAGroupItsOwnStore) {
  std::vector<ops::CacheLayout::Layer> layers(34, {{4, 256}, 1024});
  for (int full = 5; full < 34; full += 6) layers[full].window = ops::kNoWindow;
  const ops::CacheLayout layout(layers);
  EXPECT_EQ(layout.groups(), 7);
  EXPECT_EQ(layout.stores.size(), 5);
  std::set<std::pair<int, int>> places;
  for (int layer = 0; const auto [group, store] : layout.places) {
    EXPECT_EQ(layout.windows[group], layers[layer++].window);
    EXPECT_TRUE(places.emplace(group, store).second);
  }
  const int blocks = layout.blocks_for(32768, 16);
  EXPECT_GE(layout.tokens_in(blocks, 16, 1 << 20), 32768);
  EXPECT_LT(layout.tokens_in(blocks - 1, 16, 1 << 20), 32768);
}

}  // namespace
}  // namespace chaski::engine
