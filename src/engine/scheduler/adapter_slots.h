#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "model/lora/adapter.h"

namespace chaski::engine {

/// Which adapter each of the device's slots holds. One that no sequence uses stays until its slot
/// is needed.
class AdapterSlots {
 public:
  /// The slot's number. It keeps its adapter while any copy of this lives.
  using Lease = std::shared_ptr<const int>;
  using Load = std::function<void(int slot, const model::Adapter& adapter)>;

  AdapterSlots() = default;
  AdapterSlots(int count, Load load);

  /// Null if all slots are leased to other adapters.
  Lease lease(const model::Adapter& adapter);

 private:
  struct Slot {
    Lease lease;
    std::uint64_t identity = 0;
  };

  std::vector<Slot> slots_;  ///< the one leased longest ago comes first
  Load load_;
};

}  // namespace chaski::engine
