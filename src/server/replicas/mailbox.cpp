#include "server/replicas/mailbox.h"

#include <utility>

#include "server/refusal.h"
#include "server/request_cost.h"

namespace chaski::server {
namespace {

constexpr std::uint64_t kPieceBytes = 16 << 10;

std::uint64_t queued_bytes_of(const Event& event) {
  return sizeof event + completion_bytes(event.added);
}

}  // namespace

Mailbox::Mailbox(const Shape& shape, std::shared_ptr<Reservation> memory)
    : shape_(shape),
      memory_(std::move(memory)),
      has_begun_(shape.requests * shape.choices),
      unbegun_(shape.requests * shape.choices),
      unfinished_(unbegun_) {
  for (int reply = 0; !shape.streams && reply < unfinished_; ++reply)
    events_.push_back({static_cast<RequestId>(reply / shape.choices), reply % shape.choices});
}

bool Mailbox::put(Event event) {
  const std::lock_guard lock(mutex_);
  if (refusal_) return true;
  reply_tokens_ += event.added.token_ids.size();
  queued_bytes_ += streams() ? queued_bytes_of(event) : completion_bytes(event.added);
  kept_bytes_ += event.added.token_ids.size() * kKeptBytesPerToken;
  try {
    memory_->cover(queued_bytes_ + kept_bytes_);
  } catch (const Refusal&) {
    refusal_ = std::current_exception();
    wake_if_ready();
    return false;
  }
  if (event.added.finish_reason) --unfinished_;
  if (streams()) {
    events_.push_back(std::move(event));
    if (queued_bytes_ > kMaxBacklogBytes) is_paused_ = true;
  } else {
    events_[index_of(event)].added.append(std::move(event.added));
  }
  wake_if_ready();
  return true;
}

Mailbox::Mail Mailbox::take() {
  std::unique_lock lock(mutex_);
  if (refusal_) std::rethrow_exception(refusal_);
  Mail mail{};
  if (!streams() && unfinished_ > 0) return mail;
  for (std::uint64_t bytes = 0; !events_.empty() && (!streams() || bytes < kPieceBytes);) {
    const Event& event = mail.events.emplace_back(std::move(events_.front()));
    events_.pop_front();
    if (!streams()) continue;
    const std::uint64_t own = queued_bytes_of(event);
    queued_bytes_ -= own;
    bytes += own;
    const bool is_news = !event.added.token_ids.empty() || event.added.finish_reason;
    if (!is_news || has_begun_[index_of(event)]) continue;
    has_begun_[index_of(event)] = true;
    --unbegun_;
    bytes += shape_.echo_bytes;
  }
  mail.is_last = unfinished_ == 0 && events_.empty();
  const bool resumes = queued_bytes_ <= kMaxBacklogBytes / 2 && is_paused_.exchange(false);
  lock.unlock();
  if (resumes) resume_();
  return mail;
}

std::uint64_t Mailbox::ready_bytes() const {
  const std::lock_guard lock(mutex_);
  if (!streams()) return queued_bytes_ + unbegun_ * (sizeof(Event) + shape_.echo_bytes);
  return queued_bytes_ + (unbegun_ > 0 ? shape_.echo_bytes : 0);
}

void Mailbox::on_ready(std::function<void()> wake) {
  const std::lock_guard lock(mutex_);
  wake_ = std::move(wake);
  wake_if_ready();
}

std::size_t Mailbox::index_of(const Event& event) const {
  return event.request * shape_.choices + event.choice;
}

void Mailbox::wake_if_ready() {
  if (wake_ && (refusal_ || unfinished_ == 0 || (streams() && !events_.empty())))
    std::exchange(wake_, {})();
}

}  // namespace chaski::server
