#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/lora/trained_with.h"
#include "model/projections.h"
#include "ops/weights.h"

namespace chaski::model {

struct Model;
struct StoredAdapter;

/// A LoRA adapter, in the decoder's order of rows.
struct Adapter {
  std::uint64_t identity = 0;         ///< no other that this process has read has it
  int largest_rank = 0;               ///< of a module
  std::vector<ops::LowRank> matmuls;  ///< by Projection::index
  TrainedWith trained_with;
};

/// Refuses an adapter that was made for another model.
Adapter adapter_for(const ModelSpec& spec, const StoredAdapter& stored);
/// The same for the adapter that `name` names. It warns if that was trained on a base that was
/// rounded otherwise.
Adapter open_adapter(const Model& model, const std::string& name);
bool fits(const Adapter& adapter, const ModelSpec& spec);

/// The most weights that an adapter of that rank has on a device.
std::uint64_t max_adapter_weights(const ModelSpec& spec, int rank);

}  // namespace chaski::model
