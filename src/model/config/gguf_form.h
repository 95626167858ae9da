#pragma once

#include "model/config/architecture.h"

// GGUF has one set of keys and tensor names for all architectures.
namespace chaski::model {

inline constexpr std::string_view kRopeDivisorsName = "rope_freqs.weight";

/// Part of the shape is told only by the list of tensors.
ModelSpec read_gguf_spec(const checkpoint::Checkpoint& checkpoint, const GgufForm& form);

TensorNames gguf_names(const ModelSpec& spec, const GgufForm& form);

}  // namespace chaski::model
