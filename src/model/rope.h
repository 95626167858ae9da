#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace chaski::model {

/// Rotary position embedding. Dimension j of a head turns with j + dimensions/2; checkpoints that
/// pair them otherwise are reordered at load.
struct Rope {
  enum class Scaling { None, Linear, Dynamic, Llama3, Yarn, LongRope };

  double theta = 10000;
  int dimensions = 0;
  Scaling scaling = Scaling::None;
  double factor = 1;
  int original_context = 0;  ///< before scaling

  double low_frequency_factor = 1, high_frequency_factor = 4;  // Llama3
  double beta_fast = 32, beta_slow = 1;                        // Yarn
  bool truncate = true;                                        // Yarn
  double amplitude = 1;                                        ///< multiplies cosine and sine

  /// The divisor of a pair that does not turn.
  static constexpr float kStillDivisor = 1e30F;
  /// One for each frequency, or none: LongRoPE's short factors, Gemma 4's proportional RoPE, or
  /// Llama 3's scaling in GGUF.
  std::vector<float> divisors;
  std::vector<float> long_divisors;  ///< LongRoPE's, for a context past the original one

  /// Radians per position for each pair of dimensions. One set serves every position of a model
  /// that is loaded for `context` tokens, so that cached keys stay valid.
  std::vector<float> frequencies(int context = 0) const;

  std::string description() const;
};

/// As transformers spells it.
std::string_view name_of(Rope::Scaling scaling);

}  // namespace chaski::model
