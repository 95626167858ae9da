#include "base/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/job_log.h"

namespace chaski {
namespace {

// A thread spins through the gap between two operations or two steps. After a longer wait, the
// thread that it waits for is probably off its core, and may need this one.
constexpr std::chrono::microseconds kSpinTime{100};
constexpr int kSpinsBetweenClocks = 32;

void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <typename T>
void wait_for_change(const std::atomic<T>& value, T old) {
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int turn = 0; turn < kSpinsBetweenClocks; ++turn) {
      if (value.load(std::memory_order_acquire) != old) return;
      relax_core();
    }
  } while (std::chrono::steady_clock::now() < end);
  value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int threads) : shares_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}; lower --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() {
  stop();
}

void ThreadPool::stop() {
  is_stopping_ = true;
  ++job_number_;
  job_number_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const void* context, Call call) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) call(context, index, 0);
    return;
  }
  using Clock = std::chrono::steady_clock;
  JobLog* log = JobLog::current();
  const Clock::time_point start = log != nullptr ? Clock::now() : Clock::time_point();
  context_ = context;
  call_ = call;
  unfinished_tasks_.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < size(); ++thread) {
    const auto boundary = [&](std::uint64_t share) { return count * share / size(); };
    shares_[thread].range.store(boundary(thread + 1) << 32 | boundary(thread),
                                std::memory_order_release);
  }
  ++job_number_;
  job_number_.notify_all();

  work(0);
  while (const int left = unfinished_tasks_.load()) wait_for_change(unfinished_tasks_, left);
  if (log != nullptr)
    log->jobs.push_back({count, std::chrono::duration<double>(Clock::now() - start).count()});
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::work(int thread) {
  const auto has_index = [](std::uint64_t range) { return (range & 0xFFFFFFFF) < range >> 32; };
  int finished = 0;
  for (int turn = 0; turn < size(); ++turn) {
    std::atomic<std::uint64_t>& share = shares_[(thread + turn) % size()].range;
    while (has_index(share.load(std::memory_order_relaxed))) {
      const std::uint64_t range = share.fetch_add(1, std::memory_order_acquire);
      if (!has_index(range)) break;
      // The job cannot end while this thread holds a task, so `call_` is the task's own.
      try {
        call_(context_, static_cast<int>(range), thread);
      } catch (...) {
        const std::lock_guard lock(failure_mutex_);
        failure_ = std::current_exception();
      }
      ++finished;
    }
  }
  const bool ended_job = finished > 0 && unfinished_tasks_.fetch_sub(finished) == finished;
  if (ended_job && thread != 0) unfinished_tasks_.notify_one();
}

void ThreadPool::serve(int thread) {
  for (std::uint32_t job = job_number_; !is_stopping_; job = job_number_) {
    work(thread);
    wait_for_change(job_number_, job);
  }
}

}  // namespace chaski
