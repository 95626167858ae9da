#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "quant/weight_rows.h"

// The weights that operations take, before a device has them.
namespace chaski::ops {

struct LinearWeights {
  /// Stacked, and each in its own encoding: Q, K and V are one matmul even in a mixed recipe.
  std::vector<quant::Weights> segments;
  std::vector<float> bias;  ///< empty, or one for each row
};

struct NormWeights {
  std::vector<float> scale;
  std::vector<float> bias;  ///< empty for RMSNorm
};

/// One expert of a layer, a gated MLP.
struct ExpertWeights {
  LinearWeights gate, up, down;
};

struct RouterWeights {
  LinearWeights logits;                      ///< a row for each expert
  std::optional<LinearWeights> shared_gate;  ///< one row, for the shared expert
  // Each is empty, or has a value for each expert.
  std::vector<float> choice_bias;  ///< added to the scores for the choice alone
  std::vector<float> scales;       ///< multiplies the weights
};

/// What a gated delta net has besides its two projections.
struct DeltaNetWeights {
  std::vector<float> convolution;  ///< [channel][tap], the last tap on the current token
  // By value head: its state is multiplied by exp(decay rate × softplus(time step + step bias)).
  std::vector<float> decay_rates, step_biases;
  NormWeights norm;  ///< of each head's output
};

/// Embeddings of the n-grams that end in a token, found by hashing. A head of n-grams of size n
/// hashes to the xor of each of the last n tokens times its multiplier, and reads one row.
struct NgramTableWeights {
  struct Head {
    std::int64_t first_row, rows;
  };

  std::vector<quant::Weights> shards;     ///< the table's rows, one part after another
  std::vector<std::int64_t> multipliers;  ///< the newest token's first
  std::vector<Head> heads;                ///< as many for each size, from 2 up
  int end_token = 0;  ///< stands for the tokens before the start, and before another end token

  int longest() const { return static_cast<int>(multipliers.size()); }
};

/// An adapter's change to one matmul, whose output gains (in × aᵀ) × b. The ranks of Q, K and V
/// follow each other, and each has zeros for the others' outputs.
struct LowRank {
  int rank = 0;  ///< 0 leaves the matmul as it is
  int inputs = 0, outputs = 0;
  std::vector<float> a;  ///< [rank][input]
  std::vector<float> b;  ///< [rank][output], scaled

  LowRank with_inputs(const std::vector<int>& kept) const;
  LowRank with_outputs(const std::vector<int>& kept) const;
};

}  // namespace chaski::ops
