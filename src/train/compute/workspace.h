#pragma once

#include <algorithm>

#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "train/compute/rows.h"

namespace chaski::train {

/// The threads, the kernels and the memory that a pass runs on.
///
/// Without threads it is a dry run, which skips every task and touches none of its memory, but
/// counts both. So a plan follows the very code that trains.
class Workspace {
 public:
  struct Settings {
    int max_tokens;  ///< in one pass
    int threads;
    bool rounds;  ///< large matmuls may round their factors to int16
  };

  /// Multiply-adds.
  struct Work {
    double rounded = 0, exact = 0;
  };

  Workspace(const backend::cpu::Kernels& kernels, ThreadPool* threads, Settings settings)
      : kernels_(kernels), threads_(threads), settings_(settings), pool_(pages()) {}

  const backend::cpu::Kernels& kernels() const { return kernels_; }
  /// Null in a dry run.
  ThreadPool* threads() const { return threads_; }
  Pages::Size pages() const {
    return threads_ != nullptr ? Pages::Size::Huge : Pages::Size::Unwritten;
  }
  int thread_count() const { return settings_.threads; }
  int max_tokens() const { return settings_.max_tokens; }
  bool rounds() const { return settings_.rounds && kernels_.panels.multiply_rounded != nullptr; }

  /// For a row of each token of a pass, or of some of them.
  Rows token_rows(int rows, int columns) { return pool_.take(rows, columns, max_tokens()); }
  /// For any other matrix.
  Rows matrix(int rows, int columns, int capacity = 0) {
    return pool_.take(rows, columns, std::max(rows, capacity));
  }
  /// A row for each thread.
  Rows scratch(int floats) { return matrix(thread_count(), floats); }

  Rows zeroed(Rows rows) const {
    for_each_row(rows.rows, [&](int row) { std::ranges::fill(rows.row(row), 0.0F); });
    return rows;
  }

  /// Calls `task(index, thread)`. No task may add to a sum that another adds to, so that the number
  /// of threads changes no bit.
  void for_each(int count, const auto& task) const {
    if (threads_ != nullptr) threads_->for_each(count, task);
  }
  void for_each_row(int rows, const auto& task) const {
    constexpr int kTogether = 8;
    for_each(divide_up(rows, kTogether), [&](int index, int /*thread*/) {
      for (int row = index * kTogether; row < std::min(rows, (index + 1) * kTogether); ++row)
        task(row);
    });
  }

  std::uint64_t bytes() const { return pool_.bytes(); }
  Work& work() { return work_; }

 private:
  const backend::cpu::Kernels& kernels_;
  ThreadPool* threads_;
  Settings settings_;
  RowPool pool_;
  Work work_;
};

}  // namespace chaski::train
