#include "server/mailbox.h"

#include <algorithm>
#include <utility>

namespace chaski::server {
namespace {

// A reader that is this far behind gets several tokens in one event, which takes less memory.
constexpr std::size_t kMostSeparateEvents = 1024;

}  // namespace

Mailbox::Mailbox(int requests, int choices, bool streams)
    : choices_(choices),
      streams_(streams),
      latest_(requests * choices, -1),
      unfinished_(requests * choices) {
  for (int reply = 0; !streams && reply < unfinished_; ++reply) {
    latest_[reply] = reply;
    events_.push_back({static_cast<RequestId>(reply / choices), reply % choices});
  }
}

void Mailbox::put(Event event) {
  const std::lock_guard lock(mutex_);
  if (event.added.finish_reason) --unfinished_;
  int& latest = latest_[event.request * choices_ + event.choice];
  if (latest >= 0 && (!streams_ || events_.size() >= kMostSeparateEvents)) {
    events_[latest].added.append(std::move(event.added));
  } else {
    latest = static_cast<int>(events_.size());
    events_.push_back(std::move(event));
  }
  wake_if_ready();
}

Mailbox::Mail Mailbox::take() {
  const std::lock_guard lock(mutex_);
  if (!streams_ && unfinished_ > 0) return {};
  std::ranges::fill(latest_, -1);
  return {std::exchange(events_, {}), unfinished_ == 0};
}

void Mailbox::on_ready(std::function<void()> wake) {
  const std::lock_guard lock(mutex_);
  wake_ = std::move(wake);
  wake_if_ready();
}

void Mailbox::wake_if_ready() {
  if (wake_ && (unfinished_ == 0 || (streams_ && !events_.empty()))) std::exchange(wake_, {})();
}

}  // namespace chaski::server
