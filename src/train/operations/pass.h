#pragma once

#include <cstdint>
#include <vector>

#include "chaski/token.h"
#include "quant/weight_rows.h"

namespace chaski::train {

/// A token that predicts nothing has this for its target.
inline constexpr TokenId kNoLabel = -100;

/// Sequences that go through the model together, end to end and with no padding. Each vector but
/// the first has a value for each token.
struct Pass {
  std::vector<quant::Range> sequences;
  std::vector<TokenId> tokens;
  std::vector<TokenId> targets;  ///< what should follow the token
  std::vector<int> positions;
  /// They depend on neither the pass nor the rank that a token is in. Empty turns dropout off.
  std::vector<std::uint64_t> dropout_keys;

  int size() const { return static_cast<int>(tokens.size()); }
};

}  // namespace chaski::train
