#pragma once

#include <optional>
#include <span>

#include "model/config/config_keys.h"
#include "model/rope.h"

// Reads RoPE's settings from configs and from GGUF.
namespace chaski::model {

/// What a family's config class assumes and allows.
struct UsualRope {
  double theta = 10000;
  /// The default of `partial_rotary_factor`, for a family that has that key.
  std::optional<double> turned_share;
  std::optional<int> original_context;  ///< wins over the one among the scaling's keys
  bool has_old_longrope_names = false;  ///< "su" and "yarn" mean LongRoPE
  KeyList own_keys;                     ///< that the family reads among the scaling's
};

/// The object that holds the scaling's keys, in either of transformers' spellings.
std::optional<Fields> scaling_keys_of(const Fields& config);

/// From config.json.
Rope read_rope(const Fields& config, int head_size, int context, const UsualRope& usual = {});

/// For a config with a RoPE for each kind of layer. `scaling` may hold a base that wins over
/// `theta`.
Rope read_rope_of_layer_kind(const Fields& config, const std::optional<Fields>& scaling,
                             double theta, int head_size, int context);

/// From the GGUF keys that start with `prefix`, such as "llama.".
Rope read_gguf_rope(const Fields& metadata, const std::string& prefix, int head_size, int context);

/// What YaRN multiplies cosines and sines by.
double yarn_amplitude(double factor, double weight = 1);

/// Refuses divisors that are not one positive number for each frequency.
void check_divisors(const Rope& rope, std::span<const float> divisors, std::string_view source);

}  // namespace chaski::model
