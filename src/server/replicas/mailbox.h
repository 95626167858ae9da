#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "chaski/request.h"
#include "server/memory_budget.h"

namespace chaski::server {

/// Carries one client's events from the engine's thread, which never waits for the client. A stream
/// whose reader falls behind is paused instead.
class Mailbox {
 public:
  static constexpr std::uint64_t kMaxBacklogBytes = 64 << 10;

  struct Mail {
    std::vector<Event> events;  ///< `request` counts the client's requests from 0
    bool is_last;
  };

  struct Shape {
    int requests, choices;
    /// Unless it streams, there is one delivery, with one event for each reply, in order.
    bool streams;
    std::uint64_t echo_bytes = 0;  ///< the most that a reply's first piece repeats of its prompt
    std::size_t prompt_tokens = 0;
  };

  /// `memory` is for the requests and their replies, and grows if the replies outgrow it.
  Mailbox(const Shape& shape, std::shared_ptr<Reservation> memory);

  bool streams() const { return shape_.streams; }
  std::size_t prompt_tokens() const { return shape_.prompt_tokens; }
  std::size_t reply_tokens() const { return reply_tokens_; }
  const std::atomic<bool>& is_paused() const { return is_paused_; }

  /// Returns false once, if there is no memory for the event. `take` then throws the refusal.
  bool put(Event event);
  /// A stream's backlog comes in small pieces.
  Mail take();
  /// A measure of the work of writing out what `take` would give.
  std::uint64_t ready_bytes() const;

  /// Calls `wake` once, from any thread, when there is something to take. It replaces the last one.
  void on_ready(std::function<void()> wake);
  /// Is called from `take` whenever a pause ends.
  void on_resume(std::function<void()> resume) { resume_ = std::move(resume); }

 private:
  std::size_t index_of(const Event& event) const;
  void wake_if_ready();

  const Shape shape_;
  std::function<void()> resume_;
  std::atomic<bool> is_paused_ = false;
  std::atomic<std::size_t> reply_tokens_ = 0;

  mutable std::mutex mutex_;
  const std::shared_ptr<Reservation> memory_;
  std::deque<Event> events_;
  std::uint64_t queued_bytes_ = 0;
  std::uint64_t kept_bytes_ = 0;  ///< of what has been queued, the part that sending does not free
  std::vector<bool> has_begun_;   ///< for each reply, whether a piece of it has been taken
  int unbegun_;
  int unfinished_;
  std::exception_ptr refusal_;
  std::function<void()> wake_;
};

}  // namespace chaski::server
