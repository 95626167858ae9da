#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "model/spec.h"

namespace chaski::model {

struct PeftFolder;

enum class Adapted { Qkv, AttentionOutput, Gate, Up, Down };
inline constexpr int kAdaptedMatmuls = 5;

/// A matmul's output gains (in × aᵀ) × b. The ranks of Q, K and V follow each other, and each has
/// zeros for the others' outputs.
struct LowRank {
  int rank = 0;  ///< 0 leaves the matmul as it is
  int inputs = 0, outputs = 0;
  std::vector<float> a;  ///< [rank][input]
  std::vector<float> b;  ///< [rank][output], scaled

  LowRank with_inputs(const std::vector<int>& kept) const;
  LowRank with_outputs(const std::vector<int>& kept) const;
};

/// A LoRA adapter, in the decoder's order of rows.
struct Adapter {
  std::uint64_t identity = 0;    ///< no other that this process has read has it
  int largest_rank = 0;          ///< of a module
  std::vector<LowRank> matmuls;  ///< [layer][Adapted]

  static int index_of(int layer, Adapted matmul) {
    return layer * kAdaptedMatmuls + static_cast<int>(matmul);
  }
};

/// Refuses an adapter that was made for another model.
Adapter adapter_for(const ModelSpec& spec, const PeftFolder& folder);
bool fits(const Adapter& adapter, const ModelSpec& spec);

/// The most weights that an adapter of that rank has on a device.
std::uint64_t max_adapter_weights(const ModelSpec& spec, int rank);

}  // namespace chaski::model
