#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "model/loading/tensor_names.h"
#include "model/spec.h"

namespace chaski::model {

/// How llama.cpp stores an architecture.
struct GgufForm {
  std::string_view name;
  bool rope_pairs = false;
  bool fused_qkv = false;
  bool fused_gate = false;
  /// Sets what llama.cpp takes from the name, and no key says.
  void (*imply)(ModelSpec& spec) = [](ModelSpec& /*spec*/) {};
};

/// How one family of checkpoints names its sizes and its tensors.
struct Architecture {
  std::vector<std::string_view> model_types;  ///< in config.json; the first is its name
  ModelSpec (*read_config)(const Fields& config);
  TensorNames (*names)(const ModelSpec& spec);
  GgufForm gguf;
  /// Spellings of tokens that end a reply, and that checkpoints do not always list.
  std::vector<std::string_view> end_markers;
  /// Sets what only the checkpoint's own code says, from other evidence. Refuses to guess.
  void (*identify_variant)(const checkpoint::Checkpoint& checkpoint, ModelSpec& spec) =
      [](const checkpoint::Checkpoint& /*checkpoint*/, ModelSpec& /*spec*/) {};
};

/// Refuses a checkpoint of an architecture that chaski does not have.
const Architecture& architecture_of(const checkpoint::Checkpoint& checkpoint);
const Architecture& architecture_of(const ModelSpec& spec);

/// Refuses sizes that do not fit together, and settings that chaski would not follow.
ModelSpec read_spec(const checkpoint::Checkpoint& checkpoint);
TensorNames names_in(const checkpoint::Checkpoint& checkpoint, const ModelSpec& spec);

}  // namespace chaski::model
