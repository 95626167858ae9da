#pragma once

#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "model/config/config_keys.h"
#include "model/loading/tensor_names.h"
#include "model/spec.h"

namespace chaski::model {

/// Numbers under an architecture's name in GGUF, by the rest of their keys.
using GgufNumbers =
    std::vector<std::pair<std::string_view, std::variant<float, int, std::vector<int>>>>;

/// How llama.cpp stores an architecture.
struct GgufForm {
  std::string_view name;
  bool rope_pairs = false;
  bool fused_qkv = false;
  bool fused_gate = false;
  /// Sets what llama.cpp takes from the name, and no key says. RoPE is read after it.
  void (*imply)(ModelSpec& spec) = [](ModelSpec& /*spec*/) {};

  /// Every so many layers, one has no window. With 0, llama.cpp ignores the architecture's window.
  int window_period = 0;
  int usual_window = 0;  ///< for a file that names none

  bool lists_windows = false;            ///< it takes a flag for each layer, and no period
  bool scales_only_full_layers = false;  ///< RoPE's divisors are not for layers with a window
  bool may_omit_values = false;  ///< a layer without V's projection takes its values from K's
  /// What llama.cpp assumes of the architecture's experts, apart from their sizes.
  std::optional<ExpertsSpec> experts;
  bool has_optional_qk_norm = false;  ///< which only the tensors tell
  std::string_view mlp_norm = "ffn_norm";
  bool cycles_key_heads =
      false;  ///< in a delta net, which then keeps its strengths and steps apart
  /// False for a layout that has not been checked against llama.cpp, which is neither read nor
  /// written.
  bool is_supported = true;

  KeyList own_keys;  ///< that the two functions below read and write
  /// Comes after all common keys. `own` has the keys under the architecture's name, without it.
  void (*read_own_keys)(const Fields& own, ModelSpec& spec) = [](const Fields& /*own*/,
                                                                 ModelSpec& /*spec*/) {};
  GgufNumbers (*own_numbers)(const ModelSpec& spec) = [](const ModelSpec& /*spec*/) {
    return GgufNumbers();
  };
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
  /// The keys that `read_config` follows and that other families refuse.
  KeyList own_keys;
};

/// Refuses a checkpoint of an architecture that chaski does not have.
const Architecture& architecture_of(const checkpoint::Checkpoint& checkpoint);
const Architecture& architecture_of(const ModelSpec& spec);

/// Refuses sizes that do not fit together, and settings that chaski would not follow.
ModelSpec read_spec(const checkpoint::Checkpoint& checkpoint);
TensorNames names_in(const checkpoint::Checkpoint& checkpoint, const ModelSpec& spec);

}  // namespace chaski::model
