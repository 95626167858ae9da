#pragma once

#include "backend/cuda/matmul/matmul_args.h"

// The kernels of a mixture of experts, in their order. A pair is a row and one of its experts.
// Pairs are sorted by expert, and a TileMatmul with a Grouping multiplies them.
namespace chaski::backend::cuda {

/// A router's results, in float32: for each row its logits, its chosen experts and their weights.
struct Routes {
  Rows rows;
  ops::Routing routing;

  /// The shared gate's logit follows those of the experts.
  constexpr float* logits(int row) const { return as<float>(rows.at(row)); }
  constexpr float* weights(int row) const { return logits(row) + routing.experts + 1; }
  constexpr int* experts(int row) const { return as<int>(weights(row) + routing.chosen); }

 private:
  // Kernels may call constexpr functions, which cannot use reinterpret_cast.
  template <typename T>
  static constexpr T* as(void* address) {
    return static_cast<T*>(address);
  }
};

struct RouterLogits {
  int rows, logits;
  Rows in, weights;
  const float* bias;  ///< null without one
  Routes routes;
};

struct ChooseExperts {
  int rows;
  // Each is null, or has a value for each expert.
  const float* choice_bias;
  const float* scales;
  Routes routes;
};

struct Pair {
  int row, expert;
};

/// The pairs of a step. Rows of padding have none, so that they read no expert.
struct SortedPairs {
  const int* real_rows;
  Routes routes;
  Pair* pairs;
  int* places;  ///< in `pairs`, by row and choice

  constexpr int count() const { return *real_rows * routes.routing.chosen; }
};

/// The order within an expert varies from run to run, and no result depends on it.
struct SortPairs {
  SortedPairs sorted;
  int segment_pairs;  ///< the most in one segment
  int segment_count;
  Segment* segments;
  std::uint64_t* experts_read;  ///< gains those that have any pair
};

/// Gives each pair its inputs, in the order of its expert's columns.
struct GatherPairs {
  int max_pairs;
  SortedPairs sorted;
  bool from_rows;     ///< `in` has a row for each of the step's, and not for each pair
  const int* orders;  ///< null, or [expert][column of `out`]; negative for a zero
  Rows in, out;
};

/// out = Σ weight × result over a row's pairs. If it `adds`, the sum starts from `out`.
struct MixPairs {
  int rows;
  SortedPairs sorted;
  Rows results, out;
  bool adds;
};

}  // namespace chaski::backend::cuda
