#include "server/memory_budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "engine/memory_plan.h"
#include "server/refusal.h"

namespace chaski::server {
namespace {

// A reservation leaves this many times its size free, up to a quarter of the budget.
constexpr std::uint64_t kRoomFactor = 8;

}  // namespace

std::uint64_t MemoryBudget::used() const {
  const std::lock_guard lock(mutex_);
  return used_;
}

std::uint64_t MemoryBudget::released() const {
  const std::lock_guard lock(mutex_);
  return released_;
}

bool MemoryBudget::try_resize(std::uint64_t from, std::uint64_t to) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t used = used_ - from + to;
  if (to > from && used + std::min(kRoomFactor * to, capacity_ / 4) > capacity_) return false;
  used_ = used;
  if (to < from) released_ += from - to;
  return true;
}

void Reservation::cover(std::uint64_t bytes) {
  if (try_cover(bytes)) return;
  throw Refusal(429, fmt::format("the request needs {} of memory, and other requests hold too "
                                 "much of --request-memory; try again later",
                                 format_bytes(bytes)));
}

bool Reservation::try_cover(std::uint64_t bytes) {
  if (bytes <= bytes_) return true;
  if (bytes > budget_.max_reservation()) {
    throw Refusal(413, fmt::format("the request or its reply would take {} of memory, and the "
                                   "limit is {}; send or ask for less, or raise --request-memory",
                                   format_bytes(bytes), format_bytes(budget_.max_reservation())));
  }
  if (!budget_.try_resize(bytes_, bytes)) return false;
  bytes_ = bytes;
  return true;
}

std::shared_ptr<Reservation> Reservation::split(std::uint64_t bytes) {
  ensure(bytes <= bytes_, "a reservation has the bytes that it gives away");
  auto part = std::make_shared<Reservation>(budget_);
  part->bytes_ = bytes;
  bytes_ -= bytes;
  return part;
}

ServerMemory::ServerMemory(std::uint64_t total)
    : part(std::min(total, engine::RequestMemory::kMaxDefault) / 8),
      bodies(part),
      requests(total - 4 * part) {}

}  // namespace chaski::server
