#pragma once

#include <cstdint>
#include <vector>

#include "model/projections.h"
#include "ops/weights.h"

namespace chaski::model {

struct StoredAdapter;

/// A LoRA adapter, in the decoder's order of rows.
struct Adapter {
  std::uint64_t identity = 0;         ///< no other that this process has read has it
  int largest_rank = 0;               ///< of a module
  std::vector<ops::LowRank> matmuls;  ///< by Projection::index
};

/// Refuses an adapter that was made for another model.
Adapter adapter_for(const ModelSpec& spec, const StoredAdapter& stored);
bool fits(const Adapter& adapter, const ModelSpec& spec);

/// The most weights that an adapter of that rank has on a device.
std::uint64_t max_adapter_weights(const ModelSpec& spec, int rank);

}  // namespace chaski::model
