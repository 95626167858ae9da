#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "chaski/engine.h"
#include "engine/prepared_request.h"
#include "server/metrics.h"
#include "server/replicas/mailbox.h"

namespace chaski::server {

/// Steps an engine for as long as it has work. Any thread may call these functions.
class EngineThread {
 public:
  /// `on_failure` is called from the thread if the engine throws, which ends it.
  EngineThread(Engine& engine, int max_sequences, std::function<void()> on_failure);
  ~EngineThread();

  /// The requests have one `n` and one sender. If the queue is full, none is submitted.
  void submit(std::vector<engine::PreparedRequest> requests,
              const std::shared_ptr<Mailbox>& mailbox);
  void cancel(const std::shared_ptr<Mailbox>& mailbox);
  void reset_prefix_cache();

  /// That wait or run.
  int sequences() const;
  /// Whether the step under way has lasted over `seconds`, and far longer than any before it.
  bool is_stalled(double seconds) const;
  Metrics metrics() const;
  void rethrow_failure() const;

 private:
  struct Client {
    std::shared_ptr<Mailbox> mailbox;
    RequestId index;
    std::uint64_t connection;
    RequestRecord record;
  };

  void post(std::function<void()> task);
  void work();
  /// Returns whether any sequence could run.
  bool step();
  void deliver(std::vector<Event> events);

  Engine& engine_;
  const int max_sequences_;
  std::map<RequestId, Client> clients_;  ///< the thread's own

  mutable std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::vector<std::function<void()>> tasks_;
  int sequences_ = 0;
  std::map<std::uint64_t, int> sequences_by_connection_;
  std::optional<Stopwatch> since_work_began_;
  double longest_work_seconds_ = 0;
  Metrics metrics_;
  bool stopping_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

/// One client's running requests. Dropping it cancels them.
class Ticket {
 public:
  Ticket(EngineThread& thread, std::shared_ptr<Mailbox> mailbox,
         std::shared_ptr<Reservation> text_memory)
      : thread_(thread), mailbox_(std::move(mailbox)), text_memory_(std::move(text_memory)) {}
  ~Ticket();
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;

  Mailbox& mailbox() const { return *mailbox_; }
  /// For the response, as it is written out.
  const std::shared_ptr<Reservation>& text_memory() const { return text_memory_; }
  /// The replies still end with an event each.
  void cancel() const { thread_.cancel(mailbox_); }

 private:
  EngineThread& thread_;
  std::shared_ptr<Mailbox> mailbox_;
  std::shared_ptr<Reservation> text_memory_;
};

}  // namespace chaski::server
