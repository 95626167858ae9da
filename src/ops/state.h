#pragma once

#include <cstdint>
#include <vector>

#include "base/units.h"
#include "ops/kinds.h"

// What a sequence carries from token to token besides its KV cache. Unlike that cache, a state has
// one size at any length, and cannot be rewound.
namespace chaski::ops {

inline constexpr int kMaxTaps = 16;  ///< of a causal convolution

/// A gated delta net. Its input is all of Q, K, V and the output gate, and then one write strength
/// and one time step for each value head.
struct DeltaNetShape {
  /// Heads are padded to this in a state, so that a kernel works on whole vectors.
  static constexpr int kPadding = 32;

  int key_heads, value_heads;
  int key_size, value_size;
  int taps;  ///< of the convolution over Q, K and V
  Activation gate = Activation::Silu;
  /// Value head j uses key head j mod (key heads), as in GGUF. Otherwise neighbours share one.
  bool cycles_key_heads = false;

  constexpr int key_head_of(int value_head) const {
    return cycles_key_heads ? value_head % key_heads : value_head / (value_heads / key_heads);
  }
  constexpr int key_width() const { return key_heads * key_size; }
  constexpr int value_width() const { return value_heads * value_size; }
  constexpr int convolved_width() const { return 2 * key_width() + value_width(); }
  constexpr int input_width() const { return convolved_width() + value_width() + 2 * value_heads; }

  // A value head's state is its matrix, and its inputs at the last few positions. The convolution
  // reads those, and the accepted tokens of a draft are replayed from them.
  constexpr int padded_key_size() const { return round_up(key_size, kPadding); }
  constexpr int padded_value_size() const { return round_up(value_size, kPadding); }
  constexpr int matrix_floats() const { return key_size * padded_value_size(); }
  /// The head's q, k and v, and then its write strength and its decay.
  constexpr int kept_columns() const { return 2 * padded_key_size() + padded_value_size() + 16; }
  constexpr int kept_rows(int draft_tokens) const { return taps - 1 + draft_tokens; }
  constexpr std::uint64_t head_floats(int draft_tokens) const {
    return matrix_floats() + kept_rows(draft_tokens) * kept_columns();
  }

  bool operator==(const DeltaNetShape&) const = default;
};

/// Rows of floats that a token needs from the `depth` positions before it.
struct HistoryShape {
  int columns;
  int depth;

  /// The rows of one draft are still needed while a draft head writes those of the next.
  constexpr int kept_rows(int draft_tokens) const { return depth + 2 * draft_tokens; }
  constexpr std::uint64_t floats(int draft_tokens) const {
    return std::uint64_t{1} * kept_rows(draft_tokens) * columns;
  }
};

/// A causal convolution of each column by itself.
struct ConvolutionShape {
  int columns;
  int taps;
  int dilation;  ///< how many positions apart its taps are

  constexpr HistoryShape history() const { return {columns, (taps - 1) * dilation}; }
};

/// The earlier tokens of an n-gram of at most this size.
constexpr HistoryShape ngram_history(int longest) {
  return {1, longest - 1};
}

/// The index keys of a run that is not whole yet.
constexpr HistoryShape index_history(const IndexShape& index) {
  return {index.size, index.run - 1};
}

/// All the state of one sequence.
struct StateLayout {
  std::vector<DeltaNetShape> delta_nets;
  std::vector<HistoryShape> histories;

  bool empty() const { return delta_nets.empty() && histories.empty(); }

  /// With drafts of at most so many tokens. A snapshot takes as much.
  std::uint64_t bytes(int draft_tokens) const {
    std::uint64_t floats = 0;
    for (const DeltaNetShape& net : delta_nets)
      floats += net.value_heads * net.head_floats(draft_tokens);
    for (const HistoryShape& history : histories) floats += history.floats(draft_tokens);
    return floats * sizeof(float);
  }
};

}  // namespace chaski::ops
