#include "parallel/message_pump.h"

#include <utility>

#include "chaski/error.h"

namespace chaski::parallel {
namespace {

constexpr std::chrono::duration<double> kLongNap(0.05);

}  // namespace

Courier::Courier(Mail& mail, std::function<void(const std::string&)> on_fault)
    : mail_(mail), thread_([this, on_fault = std::move(on_fault)](const std::stop_token& stop) {
        try {
          carry(stop);
        } catch (const Error& error) {
          on_fault(error.what());
        }
      }) {}

void Courier::send(int to, int tag, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  outbox_.push_back({to, tag, std::move(bytes)});
  is_called_ = true;
  has_work_.notify_one();
}

std::optional<Letter> Courier::receive(int tag) {
  const std::lock_guard lock(mutex_);
  standing_tags_.insert(tag);
  return take(tag);
}

Letter Courier::await(int tag, const std::function<void()>& keep_waiting) {
  std::unique_lock lock(mutex_);
  if (!inbox_.contains(tag)) {
    awaited_tags_.insert(tag);
    waited_ = {};
    is_called_ = true;
    has_work_.notify_one();
  }
  while (true) {
    if (std::optional<Letter> letter = take(tag)) return std::move(*letter);
    keep_waiting();
    has_letters_.wait_for(lock, kLongNap);
  }
}

std::optional<Letter> Courier::take(int tag) {
  const auto oldest = inbox_.lower_bound(tag);
  if (oldest == inbox_.end() || oldest->first != tag) return std::nullopt;
  return std::move(inbox_.extract(oldest).mapped());
}

void Courier::carry(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested() || !outbox_.empty()) {
    std::vector<Outgoing> outgoing = std::exchange(outbox_, {});
    std::set<int> tags = standing_tags_;
    tags.insert(awaited_tags_.begin(), awaited_tags_.end());
    is_called_ = false;
    lock.unlock();

    for (auto& [to, tag, bytes] : outgoing) mail_.send(to, tag, std::move(bytes));
    for (const int tag : tags) {
      while (std::optional<Letter> letter = mail_.receive(tag)) {
        const std::lock_guard delivering(mutex_);
        inbox_.emplace(tag, std::move(*letter));
        awaited_tags_.erase(tag);
        has_letters_.notify_all();
      }
    }

    lock.lock();
    has_work_.wait_for(lock, stop, awaited_tags_.empty() ? kLongNap : nap_after(waited_.seconds()),
                       [&] { return is_called_; });
  }
}

}  // namespace chaski::parallel
