#pragma once

#include <atomic>
#include <cstdint>

#include "base/thread_pool.h"

namespace chaski {

/// A thread pool that several engines take turns on, in the order in which they ask. An engine
/// locks it for a step.
class SharedPool {
 public:
  explicit SharedPool(int threads) : pool_(threads) {}

  ThreadPool& pool() { return pool_; }

  void lock() {
    const std::uint32_t own = next_turn_++;
    for (std::uint32_t now = current_turn_; now != own; now = current_turn_)
      current_turn_.wait(now);
  }

  void unlock() {
    ++current_turn_;
    current_turn_.notify_all();
  }

 private:
  ThreadPool pool_;
  std::atomic<std::uint32_t> next_turn_ = 0, current_turn_ = 0;
};

}  // namespace chaski
