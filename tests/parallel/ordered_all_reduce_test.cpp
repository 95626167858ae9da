#include "parallel/ordered_all_reduce.h"

#include <gtest/gtest.h>

#include "base/random.h"
#include "support/thread_group.h"

namespace chaski::parallel {
namespace {

std::vector<float> values_of(int rank, std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(random_fraction(rank, i));
  return values;
}

TEST(OrderedAllReduce, AddsInTheOrderOfTheRanksAtAnySize) {
  for (const int ranks : {2, 3, 8}) {
    for (const std::size_t count :
         {1UL, 4097UL, 20011UL, OrderedAllReduce::kMaxValuesAtOnce + 13}) {
      std::vector<float> expected = values_of(0, count);
      for (int rank = 1; rank < ranks; ++rank)
        std::ranges::transform(expected, values_of(rank, count), expected.begin(), std::plus());
      testing::ThreadGroup::run(ranks, [&](Group& group) {
        std::vector<float> values = values_of(group.rank(), count);
        OrderedAllReduce(group).sum(values);
        EXPECT_TRUE(values == expected) << count << " values on " << ranks << " ranks";
      });
    }
  }
}

}  // namespace
}  // namespace chaski::parallel
