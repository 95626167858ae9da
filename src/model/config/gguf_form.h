#pragma once

#include "model/config/architecture.h"

// GGUF has one set of keys and tensor names for all architectures.
namespace chaski::model {

inline constexpr std::string_view kRopeDivisorsName = "rope_freqs.weight";
inline constexpr std::string_view kShortDivisorsName = "rope_factors_short.weight";
inline constexpr std::string_view kLongDivisorsName = "rope_factors_long.weight";

/// All of the spec that the metadata tells.
ModelSpec read_gguf_keys(const Json& json, const std::string& source, const GgufForm& form);

/// The same, with what only the tensors tell.
ModelSpec read_gguf_spec(const checkpoint::Checkpoint& checkpoint, const GgufForm& form);

TensorNames gguf_names(const ModelSpec& spec, const GgufForm& form);

}  // namespace chaski::model
