#include "server/replicas/replica_chooser.h"

#include <gtest/gtest.h>

namespace chaski::server {
namespace {

class TwoReplicas : public ::testing::Test {
 protected:
  int choose(TokenId token, int length, std::vector<int> sequences = {0, 0}) {
    return chooser.choose({std::vector<TokenId>(length, token)}, sequences);
  }

  ReplicaChooser chooser{2, {.block_size = 16, .cache_blocks = 64, .prefix_caching = true}};
};

TEST_F(TwoReplicas, StrangersTakeTurnsOrGoToTheIdlerOne) {
  EXPECT_EQ(choose(1, 40), 0);
  EXPECT_EQ(choose(2, 40), 1);
  EXPECT_EQ(choose(3, 40, {1, 0}), 1);
}

TEST_F(TwoReplicas, AFollowUpJoinsItsPrefixUnlessThatReplicaIsFarBusier) {
  EXPECT_EQ(choose(1, 160), 0);
  EXPECT_EQ(choose(1, 200, {3, 0}), 0);
  EXPECT_EQ(choose(1, 240, {30, 0}), 1);
}

TEST_F(TwoReplicas, PrefixesAreForgottenOnceTheCacheWouldHaveDroppedThem) {
  EXPECT_EQ(choose(1, 160), 0);
  for (TokenId token = 2; token < 12; ++token) ASSERT_EQ(choose(token, 160, {0, 1}), 0);
  EXPECT_EQ(choose(11, 160, {1, 0}), 0);
  EXPECT_EQ(choose(1, 160, {1, 0}), 1);
  chooser.forget();
  EXPECT_EQ(choose(11, 160, {1, 0}), 1);
}

}  // namespace
}  // namespace chaski::server
