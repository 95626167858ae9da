#include "engine/scheduler/shares.h"

#include <algorithm>

namespace chaski::engine {
namespace {

// Rules that take longer for one token are costly. A usual mask takes a hundredth of it.
constexpr double kCostlySeconds = 0.002;
// The most that costly rules add to a step, apart from the mask that goes past it.
constexpr double kCreditSeconds = 0.02;

}  // namespace

void Share::add_running(int count) {
  running_ += count;
  *clients_running_ += count;
}

bool Share::exceeds(const Share& other) const {
  if (clients_running_ == other.clients_running_) return running_ > other.running_ + 1;
  return *clients_running_ > *other.clients_running_ + 1;
}

std::shared_ptr<Share> Shares::of(const Sender& sender) {
  std::shared_ptr<Share> share = connections_[sender.connection].lock();
  if (share) return share;
  std::shared_ptr<int> client = clients_[sender.client].lock();
  if (!client) clients_[sender.client] = client = std::make_shared<int>(0);
  connections_[sender.connection] = share = std::make_shared<Share>(std::move(client));
  return share;
}

void Shares::begin_step() {
  const auto is_gone = [](const auto& entry) { return entry.second.expired(); };
  std::erase_if(connections_, is_gone);
  std::erase_if(clients_, is_gone);
  bool has_cheap = false;
  for (const auto& [connection, pointer] : connections_) {
    Share& share = *pointer.lock();
    has_cheap |= !share.is_costly_ && share.running_ > 0;
    share.running_ = *share.clients_running_ = 0;
  }
  // The model's time pays the debt. With nobody to hold up, there is none to pay.
  debt_seconds_ = std::max(has_cheap ? debt_seconds_ - since_step_.seconds() : -kCreditSeconds,
                           -kCreditSeconds);
}

std::pair<std::uint64_t, std::pair<int, int>> Shares::order_of(const Share& share) {
  return {share.is_costly_ ? share.last_turn_ : 0, share.running()};
}

void Shares::count_mask_time(Share& share, double seconds) {
  share.last_turn_ = ++turns_;
  share.is_costly_ = seconds > kCostlySeconds;
  if (share.is_costly_) debt_seconds_ += seconds;
}

void Shares::count_commit_time(Share& share, double seconds) {
  if (seconds <= kCostlySeconds) return;
  share.is_costly_ = true;
  // This time also counts as the model's, so it is owed twice.
  debt_seconds_ += 2 * seconds;
}

}  // namespace chaski::engine
