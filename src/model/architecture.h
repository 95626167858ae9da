#pragma once

#include <string_view>

#include "checkpoint/checkpoint.h"
#include "model/spec.h"
#include "model/tensor_finder.h"
#include "model/weights.h"

namespace chaski::model {

/// How one family of checkpoints names its sizes and its tensors.
struct Architecture {
  std::string_view name;  ///< `model_type` in config.json, `general.architecture` in GGUF
  ModelSpec (*read_spec)(const checkpoint::Checkpoint& checkpoint);
  ModelWeights (*find_weights)(const ModelSpec& spec, TensorFinder& tensors);
};

/// Refuses a checkpoint of an architecture that chaski does not have.
const Architecture& architecture_of(const checkpoint::Checkpoint& checkpoint);

ModelSpec read_llama_spec(const checkpoint::Checkpoint& checkpoint);
ModelWeights find_llama_weights(const ModelSpec& spec, TensorFinder& tensors);

}  // namespace chaski::model
