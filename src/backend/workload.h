#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backend/ops.h"
#include "base/numbers.h"
#include "ops/state.h"
#include "ops/weights.h"

namespace chaski::backend {

/// The residual stream adds up every layer, so it needs more range and digits than an operand. A
/// router's results have as many.
enum class Precision { Residual, Operand };

struct BufferSpec {
  int columns;
  Precision precision = Precision::Operand;
};

/// The largest of any layer's experts.
struct ExpertSizes {
  int experts = 0, chosen = 0;
  int inputs = 0, width = 0;      ///< with the padding that act-order and ranks may add
  bool has_only_integers = true;  ///< no weights are floats or FP8
};

struct ExpertLayer {
  ops::Routing routing;
  ops::Gating gating;
  std::vector<ops::ExpertWeights> experts;  ///< without their biases
};

/// All that will be asked of one device, from which it sizes its memory or refuses.
struct Workload {
  std::string name;  ///< of the architecture, for messages
  FloatType dtype;   ///< F32 forbids rounding activations
  std::vector<BufferSpec> buffers;

  std::vector<ops::LinearWeights> matrices;  ///< the embedding first; no routers or experts
  quant::Encoding typical_encoding;          ///< of the matrices that take most of the time
  int widest_input;     ///< of a matmul, with the padding that act-order may add
  int widest_sum;       ///< of a gate, or of a matmul that is added to the residual
  int adapted_matmuls;  ///< how many an adapter lists

  std::vector<AttentionParams> attention;  ///< by layer that has any
  int position_tables = 1;
  ops::CacheType cache_type;
  ops::CacheLayout cache;
  ops::StateLayout state;

  int vocabulary;
  int ranks = 1;
  int own_tokens = vocabulary;  ///< the logits that this rank makes

  std::optional<ExpertSizes> experts;
  std::vector<ExpertLayer> expert_layers;
  bool has_draft_head = false;
  bool pools = false;  ///< it has a pooling head, so it makes no logits and never decodes
  /// What else it needs of the operations that a device may lack, such as "n-gram tables".
  std::set<std::string> extras;
};

}  // namespace chaski::backend
