#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "chaski/request.h"

namespace chaski::server {

/// Carries one client's events from the engine's thread, which never waits for the client.
class Mailbox {
 public:
  struct Mail {
    std::vector<Event> events;  ///< `request` counts the client's requests from 0
    bool is_last;
  };

  /// Unless it `streams`, there is one delivery, with one event for each reply, in order.
  Mailbox(int requests, int choices, bool streams);

  bool streams() const { return streams_; }

  void put(Event event);
  Mail take();

  /// Calls `wake` once, from any thread, when there is something to take. It replaces the last one.
  void on_ready(std::function<void()> wake);

 private:
  void wake_if_ready();

  const int choices_;
  const bool streams_;
  std::mutex mutex_;
  std::vector<Event> events_;
  std::vector<int> latest_;  ///< for each reply, its last event in `events_`, or -1
  int unfinished_;
  std::function<void()> wake_;
};

}  // namespace chaski::server
