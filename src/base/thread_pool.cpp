#include "base/thread_pool.h"

#include <system_error>
#include <utility>

#include "base/error.h"

namespace chaski {
namespace {

// Spinning covers the gap between two operations, and yielding the gap between two steps. Yielding
// also lets a thread that has work take the core when there are more threads than cores.
constexpr int kSpins = 1000;
constexpr int kYields = 4000;

void relax_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <typename T>
void wait_for_change(const std::atomic<T>& value, T old) {
  for (int turn = 0; turn < kSpins + kYields; ++turn) {
    if (value.load(std::memory_order_acquire) != old) return;
    turn < kSpins ? relax_core() : std::this_thread::yield();
  }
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
  call_ = nullptr;
  ++job_number_;
  job_number_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const void* context, Call call) {
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) call(context, index, 0);
    return;
  }
  for (int thread = 0; thread < size(); ++thread) {
    const auto boundary = [&](std::int64_t share) { return count * share / size(); };
    shares_[thread].next.store(static_cast<int>(boundary(thread)), std::memory_order_relaxed);
    shares_[thread].end = static_cast<int>(boundary(thread + 1));
  }
  context_ = context;
  call_ = call;
  busy_workers_.store(size() - 1, std::memory_order_relaxed);
  ++job_number_;
  job_number_.notify_all();

  work(0);
  while (const int busy = busy_workers_.load()) wait_for_change(busy_workers_, busy);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::work(int thread) {
  try {
    for (int turn = 0; turn < size(); ++turn) {
      Share& share = shares_[(thread + turn) % size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) call_(context_, index, thread);
      }
    }
  } catch (...) {
    const std::lock_guard lock(failure_mutex_);
    failure_ = std::current_exception();
  }
}

void ThreadPool::serve(int thread) {
  for (std::uint32_t job = 0;; ++job) {
    wait_for_change(job_number_, job);
    if (call_ == nullptr) return;
    work(thread);
    if (--busy_workers_ == 0) busy_workers_.notify_one();
  }
}

}  // namespace chaski
