#include "engine/scheduler/adapter_slots.h"

#include <algorithm>

namespace chaski::engine {

AdapterSlots::AdapterSlots(int count, Load load) : load_(std::move(load)) {
  for (int slot = 0; slot < count; ++slot) slots_.push_back({std::make_shared<int>(slot)});
}

AdapterSlots::Lease AdapterSlots::lease(const model::Adapter& adapter) {
  auto found = std::ranges::find(slots_, adapter.identity, &Slot::identity);
  if (found == slots_.end()) {
    found =
        std::ranges::find_if(slots_, [](const Slot& slot) { return slot.lease.use_count() == 1; });
    if (found == slots_.end()) return nullptr;
    load_(*found->lease, adapter);
    found->identity = adapter.identity;
  }
  std::rotate(found, found + 1, slots_.end());
  return slots_.back().lease;
}

}  // namespace chaski::engine
