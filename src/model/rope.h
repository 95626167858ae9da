#pragma once

#include <string>
#include <vector>

namespace chaski {
class Fields;
}

namespace chaski::model {

/// Rotary position embedding. Dimension j of a head turns with j + dimensions/2; checkpoints that
/// pair them otherwise are reordered at load.
struct Rope {
  enum class Scaling { None, Linear, Dynamic, Llama3, Yarn };

  double theta = 10000;
  int dimensions = 0;
  Scaling scaling = Scaling::None;
  double factor = 1;
  int original_context = 0;  ///< before scaling

  double low_frequency_factor = 1, high_frequency_factor = 4;  // Llama3
  double beta_fast = 32, beta_slow = 1;                        // Yarn
  bool truncate = true;                                        // Yarn
  double amplitude = 1;                                        ///< multiplies cosine and sine

  std::vector<float> divisors;  ///< of each frequency, or none; GGUF stores Llama 3's scaling so

  /// Radians per position for each pair of dimensions.
  std::vector<float> frequencies() const;

  std::string description() const;
};

/// From config.json, in any of the ways that transformers has written it.
Rope read_rope(const Fields& config, int head_size, int context, double usual_turned_share = 1);

/// From the GGUF keys that start with `prefix`, such as "llama.".
Rope read_gguf_rope(const Fields& metadata, const std::string& prefix, int head_size, int context);

}  // namespace chaski::model
