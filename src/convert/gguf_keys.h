#pragma once

#include <map>

#include "checkpoint/gguf/writer.h"
#include "model/config/architecture.h"
#include "model/model.h"

// A model's shape and tokenizer as GGUF metadata. Each refuses what llama.cpp would run otherwise.
namespace chaski::convert {

void add_shape_keys(const model::ModelSpec& spec, const model::GgufForm& form,
                    checkpoint::GgufMetadata& metadata);

/// By name, the divisors for the scalings of RoPE that have no key. An empty one is not needed.
std::map<std::string_view, std::vector<float>> rope_tensors_of(const model::Rope& rope);

void add_vocabulary_keys(const model::Model& model, checkpoint::GgufMetadata& metadata);

}  // namespace chaski::convert
