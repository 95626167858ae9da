#pragma once

#include <vector>

namespace chaski {

/// While it lives, it lists the jobs that this thread shares with the workers of any ThreadPool.
/// Each ends in a barrier.
class JobLog {
 public:
  struct Job {
    int tasks;
    double seconds;
  };

  JobLog() { current_ = this; }
  ~JobLog() { current_ = nullptr; }
  JobLog(const JobLog&) = delete;
  JobLog& operator=(const JobLog&) = delete;

  /// Null if this thread has none.
  static JobLog* current() { return current_; }

  std::vector<Job> jobs;

 private:
  static inline thread_local JobLog* current_ = nullptr;
};

}  // namespace chaski
