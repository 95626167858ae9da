#include "base/thread_pool.h"

#include "base/error.h"
#include "base/job_log.h"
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

TEST(ThreadPool, KeepsJobsApartWhenWorkersComeLate) {
  // With many more threads than cores, workers wake in the middle of later jobs.
  ThreadPool pool(24);
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> marks(2 + job % 40);
    pool.for_each(std::ssize(marks), [&marks, job](int index, int) { marks.at(index) += job; });
    ASSERT_EQ(marks, std::vector(marks.size(), job));
  }
}

TEST(ThreadPool, LogsOnlyTheJobsThatItShares) {
  ThreadPool pool(2);
  JobLog log;
  for (const int count : {0, 1, 9}) pool.for_each(count, [](int, int) {});
  ASSERT_EQ(log.jobs.size(), 1);
  EXPECT_EQ(log.jobs[0].tasks, 9);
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
