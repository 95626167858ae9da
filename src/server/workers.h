#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace chaski::server {

/// The threads that parse, render, tokenize and write replies. Small, middling and large jobs each
/// have threads of their own, so a job never waits behind one that is far larger.
class Workers {
 public:
  Workers();
  /// Waits for the jobs.
  ~Workers();

  /// `bytes` is the size of the job's input. `job` may not throw. Any thread may call this.
  void post(std::uint64_t bytes, std::function<void()> job);

 private:
  struct Pools;

  std::unique_ptr<Pools> pools_;
};

}  // namespace chaski::server
