#include "base/system/interruption.h"

namespace chaski {

OnInterruption::OnInterruption(std::function<void()> clean_up) {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // nohup and a shell's background jobs ask for some to be ignored.
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_DFL) sigaddset(&watched, signal);
  }
  pthread_sigmask(SIG_BLOCK, &watched, &usual_mask_);
  watcher_ = std::jthread([watched, clean_up = std::move(clean_up)](const std::stop_token& stop) {
    constexpr timespec kPatience{.tv_nsec = 20'000'000};
    int signal = -1;
    while (signal < 0 && !stop.stop_requested())
      signal = sigtimedwait(&watched, nullptr, &kPatience);
    if (signal < 0) return;
    clean_up();
    pthread_sigmask(SIG_UNBLOCK, &watched, nullptr);
    std::raise(signal);
  });
}

OnInterruption::~OnInterruption() {
  watcher_ = {};
  pthread_sigmask(SIG_SETMASK, &usual_mask_, nullptr);
}

}  // namespace chaski
