#pragma once

#include <thread>

#include "parallel/world.h"

namespace chaski::parallel {

/// Tells some processes that this one lives, and notices when others fall silent. A stopped process
/// gives no sign, and under MPI neither does a dead one.
class Heartbeat {
 public:
  static constexpr int kTag = 0;
  static constexpr int kPatienceSeconds = 10;

  /// Each of these counts addresses from 0.
  struct Peers {
    int told;
    int heard;
  };

  /// `on_silence` is called once, from the heartbeat's thread.
  Heartbeat(Mail& mail, Peers peers, std::function<void(int peer)> on_silence);

 private:
  std::jthread thread_;
};

}  // namespace chaski::parallel
