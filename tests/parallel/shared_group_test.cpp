#include "parallel/local/shared_group.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <thread>

#include <gtest/gtest.h>

#include "base/random.h"
#include "parallel/ordered_all_reduce.h"

namespace chaski::parallel {
namespace {

using OpenGroup = std::function<std::unique_ptr<Group>(int count)>;

/// Each thread maps the memory for itself, as a process would.
void on_ranks(int ranks, const std::function<void(int rank, const OpenGroup&)>& work) {
  const Descriptor memory = create_group_memory(ranks);
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      work(rank, [&](int count) {
        return open_shared_group(memory, ranks, rank / count * count, count, rank);
      });
    });
  }
}

std::vector<float> values_of_rank(int rank, std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(random_fraction(rank, i));
  return values;
}

TEST(SharedGroup, SumsInTheOrderOfTheRanksAtAnySize) {
  for (const int ranks : {1, 2, 3}) {
    for (const std::size_t count : {0UL, 1UL, 20011UL, OrderedAllReduce::kMaxValuesAtOnce + 13}) {
      std::vector<float> expected = values_of_rank(0, count);
      for (int rank = 1; rank < ranks; ++rank)
        std::ranges::transform(expected, values_of_rank(rank, count), expected.begin(),
                               std::plus());
      on_ranks(ranks, [&](int rank, const OpenGroup& open) {
        std::vector<float> values = values_of_rank(rank, count);
        OrderedAllReduce(*open(ranks)).sum(values);
        EXPECT_TRUE(values == expected) << count << " values on " << ranks << " ranks";
      });
    }
  }
}

TEST(SharedGroup, GroupsOfSeveralSizesTakeTurnsAndReopen) {
  on_ranks(6, [](int rank, const OpenGroup& open) {
    for (int turn = 0; turn < 40; ++turn) {
      const int count = std::array{2, 6, 3, 3, 1}[turn % 5];
      // A late rank makes the others go to sleep.
      if (rank == turn % 7) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      const int own = 100 * turn + rank;
      const std::vector<int> all = open(count)->gathered<int>({&own, 1});
      for (int place = 0; place < count; ++place) EXPECT_EQ(all[place], own - rank % count + place);
    }
  });
}

}  // namespace
}  // namespace chaski::parallel
