#include "base/thread_pool.h"

#include "base/error.h"
#include "support/refusal.h"

namespace chaski {
namespace {

TEST(ThreadPool, RunsEachIndexOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int count = 0; count < 60; ++count) {
      std::vector<int> runs(count);
      pool.for_each(count, [&](int index, int thread) { runs[index] += thread < threads; });
      EXPECT_EQ(runs, std::vector(count, 1));
    }
  }
}

TEST(ThreadPool, RethrowsAndCarriesOn) {
  ThreadPool pool(3);
  const auto task = [](int index, int) {
    if (index == 17) fail("task {}", index);
  };
  EXPECT_THAT([&] { pool.for_each(20, task); }, testing::refuses_with("task 17"));
  std::atomic<int> runs = 0;
  pool.for_each(20, [&](int, int) { ++runs; });
  EXPECT_EQ(runs, 20);
}

}  // namespace
}  // namespace chaski
