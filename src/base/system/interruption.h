#pragma once

#include <csignal>
#include <functional>
#include <thread>

namespace chaski {

/// While it lives, SIGINT, SIGTERM and SIGHUP first run `clean_up`, and then end the process. It
/// must be made before the process's other threads, which would otherwise take the signal.
class OnInterruption {
 public:
  explicit OnInterruption(std::function<void()> clean_up);
  ~OnInterruption();
  OnInterruption(const OnInterruption&) = delete;
  OnInterruption& operator=(const OnInterruption&) = delete;

 private:
  sigset_t usual_mask_{};
  std::jthread watcher_;
};

}  // namespace chaski
