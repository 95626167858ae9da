#include "chat/jinja/budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace chaski::jinja {
namespace {

thread_local const Budget* current_budget = nullptr;
// Only differences matter: a value may be freed by another thread than made it.
thread_local std::int64_t live_bytes = 0;

}  // namespace

Limits Limits::for_input(std::size_t bytes) {
  const Limits most;
  return {.max_text_bytes = std::min((1 << 20) + 4 * bytes, most.max_text_bytes),
          .max_memory_bytes = std::min((32 << 20) + 8 * bytes, most.max_memory_bytes),
          .max_steps =
              static_cast<int>(std::min<std::size_t>(1'000'000 + 100 * bytes, most.max_steps))};
}

Budget::Budget(const Limits& limits)
    : limits_(limits), outer_(current_budget), bytes_at_start_(live_bytes) {
  current_budget = this;
}

Budget::~Budget() {
  current_budget = outer_;
}

const Budget* Budget::current() {
  return current_budget;
}

Allocation::~Allocation() {
  live_bytes -= static_cast<std::int64_t>(bytes_);
}

void Allocation::resize(std::size_t bytes) {
  const std::int64_t after =
      live_bytes + static_cast<std::int64_t>(bytes) - static_cast<std::int64_t>(bytes_);
  if (const Budget* budget = current_budget) {
    const std::size_t most = budget->limits_.max_memory_bytes;
    if (after - budget->bytes_at_start_ > static_cast<std::int64_t>(most))
      fail("the values take more than {} of memory; send fewer", format_bytes(most));
  }
  live_bytes = after;
  bytes_ = bytes;
}

std::size_t max_value_bytes() {
  if (current_budget == nullptr) return kMaxValueBytes;
  // A value is not counted until it is whole, and it may be copied once as it grows.
  return std::min(kMaxValueBytes, current_budget->limits().max_memory_bytes / 2);
}

void check_value_size(double bytes) {
  for (const std::size_t most : {kMaxValueBytes, max_value_bytes()}) {
    if (bytes > static_cast<double>(most)) fail("a value grows past {}", format_bytes(most));
  }
}

}  // namespace chaski::jinja
