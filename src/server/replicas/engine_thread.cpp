#include "server/replicas/engine_thread.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "server/refusal.h"

namespace chaski::server {
namespace {

// One place in so many of the queue is kept for connections that have none yet.
constexpr int kPlacesPerKeptPlace = 64;
constexpr double kStallFactor = 4;

}  // namespace

EngineThread::EngineThread(Engine& engine, int max_sequences, std::function<void()> on_failure)
    : engine_(engine),
      max_sequences_(max_sequences),
      metrics_(engine.info()),
      thread_([this, on_failure = std::move(on_failure)] {
        try {
          work();
        } catch (...) {
          const std::lock_guard lock(mutex_);
          failure_ = std::current_exception();
          on_failure();
        }
      }) {}

EngineThread::~EngineThread() {
  post([this] { stopping_ = true; });
  thread_.join();
}

void EngineThread::submit(std::vector<engine::PreparedRequest> requests,
                          const std::shared_ptr<Mailbox>& mailbox) {
  const int sequences = static_cast<int>(requests.size()) * requests.at(0).sampling().n;
  const std::uint64_t connection = requests[0].sender.connection;
  {
    const std::lock_guard lock(mutex_);
    const bool may_fill =
        sequences_ == 0 || (sequences == 1 && !sequences_by_connection_.contains(connection));
    const int places = max_sequences_ - (may_fill ? 0 : max_sequences_ / kPlacesPerKeptPlace);
    if (sequences_ + sequences > places) {
      throw Refusal(
          429, fmt::format("the queue is full, with {} sequences; try again later", sequences_));
    }
    sequences_ += sequences;
    sequences_by_connection_[connection] += sequences;
  }
  mailbox->on_resume([this] { post([] {}); });
  post(
      [this, mailbox, connection, requests = std::move(requests), arrival = Stopwatch()]() mutable {
        for (RequestId index = 0; index < requests.size(); ++index) {
          Client client{mailbox, index, connection, RequestRecord(requests[index], arrival)};
          requests[index].is_paused = {mailbox, &mailbox->is_paused()};
          clients_.emplace(engine_.submit_prepared(std::move(requests[index])), std::move(client));
        }
      });
}

void EngineThread::cancel(const std::shared_ptr<Mailbox>& mailbox) {
  post([this, mailbox] {
    for (const auto& [id, client] : clients_) {
      if (client.mailbox == mailbox) engine_.cancel(id);
    }
  });
}

void EngineThread::reset_prefix_cache() {
  post([this] { engine_.reset_prefix_cache(); });
}

int EngineThread::sequences() const {
  const std::lock_guard lock(mutex_);
  return sequences_;
}

bool EngineThread::is_stalled(double seconds) const {
  const std::lock_guard lock(mutex_);
  return since_work_began_ &&
         since_work_began_->seconds() > std::max(seconds, kStallFactor * longest_work_seconds_);
}

Metrics EngineThread::metrics() const {
  const std::lock_guard lock(mutex_);
  Metrics metrics = metrics_;
  // What came during this step has not reached the scheduler.
  metrics.engine.waiting = std::max(0, sequences_ - metrics.engine.running);
  return metrics;
}

void EngineThread::rethrow_failure() const {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void EngineThread::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  has_tasks_.notify_one();
}

void EngineThread::work() {
  for (bool can_run = false; !stopping_;) {
    std::unique_lock lock(mutex_);
    if (since_work_began_)
      longest_work_seconds_ = std::max(longest_work_seconds_, since_work_began_->seconds());
    since_work_began_.reset();
    has_tasks_.wait(lock, [&] { return !tasks_.empty() || can_run; });
    since_work_began_ = Stopwatch();
    const std::vector<std::function<void()>> tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (const auto& task : tasks) task();
    can_run = engine_.busy() && !stopping_ && step();
  }
}

bool EngineThread::step() {
  const std::uint64_t steps = engine_.stats().steps;
  std::vector<Event> events = engine_.step();
  const bool has_run = !events.empty() || engine_.stats().steps > steps;
  deliver(std::move(events));
  return has_run;
}

void EngineThread::deliver(std::vector<Event> events) {
  {
    // First, so that a client that has its answer finds it counted.
    const std::lock_guard lock(mutex_);
    metrics_.count_step(engine_.stats());
    for (const Event& event : events) {
      Client& client = clients_.at(event.request);
      metrics_.count_event(event, client.record);
      if (!event.added.finish_reason) continue;
      --sequences_;
      if (--sequences_by_connection_[client.connection] == 0)
        sequences_by_connection_.erase(client.connection);
    }
  }
  for (Event& event : events) {
    const Client& client = clients_.at(event.request);
    if (!client.mailbox->put({client.index, event.choice, std::move(event.added)}))
      cancel(client.mailbox);
  }
  for (const Event& event : events) {
    const auto found = clients_.find(event.request);
    if (found != clients_.end() && found->second.record.unfinished == 0) clients_.erase(found);
  }
}

Ticket::~Ticket() {
  mailbox_->on_ready({});
  cancel();
}

}  // namespace chaski::server
