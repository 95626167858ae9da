#pragma once

#include "checkpoint/gguf/writer.h"
#include "model/config/architecture.h"
#include "model/model.h"

// A model's shape and tokenizer as GGUF metadata. Each refuses what llama.cpp would run otherwise.
namespace chaski::convert {

void add_shape_keys(const model::ModelSpec& spec, const model::GgufForm& form,
                    checkpoint::GgufMetadata& metadata);

/// For the scalings of RoPE that have no key; empty if none is needed.
std::vector<float> rope_divisors_of(const model::Model& model);

void add_vocabulary_keys(const model::Model& model, checkpoint::GgufMetadata& metadata);

}  // namespace chaski::convert
