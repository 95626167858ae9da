#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace chaski {

/// Threads for jobs that last microseconds: between jobs they spin for a while before they sleep.
/// The caller takes part as thread 0. One job runs at a time, and it ends when its tasks are done:
/// nobody waits for a worker that is asleep or off its core.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return static_cast<int>(shares_.size()); }

  /// Calls `task(index, thread)` for each index below `count`, and rethrows a task's exception.
  /// A thread takes neighbouring indices in order, which suits prefetching, and then helps others.
  template <typename Task>
  void for_each(int count, const Task& task) {
    run(count, &task, [](const void* context, int index, int thread) {
      (*static_cast<const Task*>(context))(index, thread);
    });
  }

 private:
  using Call = void (*)(const void* context, int index, int thread);

  /// The indices that are one thread's to start with: the next in the low half, and their end in
  /// the high half. As one word, they are of one job even to a worker that wakes late.
  struct alignas(64) Share {
    std::atomic<std::uint64_t> range = 0;
  };

  void run(int count, const void* context, Call call);
  void work(int thread);
  void serve(int thread);
  void stop();

  std::vector<Share> shares_;
  const void* context_ = nullptr;
  Call call_ = nullptr;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
  alignas(64) std::atomic<std::uint32_t> job_number_ = 0;
  std::atomic<bool> is_stopping_ = false;
  alignas(64) std::atomic<int> unfinished_tasks_ = 0;
};

}  // namespace chaski
