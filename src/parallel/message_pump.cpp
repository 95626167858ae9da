#include "parallel/message_pump.h"

#include <utility>

#include "chaski/error.h"

namespace chaski::parallel {
namespace {

constexpr std::chrono::duration<double> kLongBackoff(0.05);

}  // namespace

MessagePump::MessagePump(Mail& mail, std::function<void(const std::string&)> on_fault)
    : mail_(mail), thread_([this, on_fault = std::move(on_fault)](const std::stop_token& stop) {
        try {
          carry(stop);
        } catch (const Error& error) {
          on_fault(error.what());
        }
      }) {}

void MessagePump::send(int to, int tag, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  outbox_.push_back({to, tag, std::move(bytes)});
  is_called_ = true;
  has_work_.notify_one();
}

std::optional<Message> MessagePump::receive(int tag) {
  const std::lock_guard lock(mutex_);
  standing_tags_.insert(tag);
  return take(tag);
}

Message MessagePump::await(int tag, const std::function<void()>& keep_waiting) {
  std::unique_lock lock(mutex_);
  if (!inbox_.contains(tag)) {
    awaited_tags_.insert(tag);
    waited_ = {};
    is_called_ = true;
    has_work_.notify_one();
  }
  while (true) {
    if (std::optional<Message> message = take(tag)) return std::move(*message);
    keep_waiting();
    has_messages_.wait_for(lock, kLongBackoff);
  }
}

std::optional<Message> MessagePump::take(int tag) {
  const auto oldest = inbox_.lower_bound(tag);
  if (oldest == inbox_.end() || oldest->first != tag) return std::nullopt;
  return std::move(inbox_.extract(oldest).mapped());
}

void MessagePump::carry(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested() || !outbox_.empty()) {
    std::vector<Outgoing> outgoing = std::exchange(outbox_, {});
    std::set<int> tags = standing_tags_;
    tags.insert(awaited_tags_.begin(), awaited_tags_.end());
    is_called_ = false;
    lock.unlock();

    for (auto& [to, tag, bytes] : outgoing) mail_.send(to, tag, std::move(bytes));
    for (const int tag : tags) {
      while (std::optional<Message> message = mail_.receive(tag)) {
        const std::lock_guard delivering(mutex_);
        inbox_.emplace(tag, std::move(*message));
        awaited_tags_.erase(tag);
        has_messages_.notify_all();
      }
    }

    lock.lock();
    has_work_.wait_for(lock, stop,
                       awaited_tags_.empty() ? kLongBackoff : backoff_after(waited_.seconds()),
                       [&] { return is_called_; });
  }
}

}  // namespace chaski::parallel
