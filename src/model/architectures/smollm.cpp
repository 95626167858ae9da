#include "base/error.h"
#include "model/architectures/families.h"

// SmolLM3 is a Llama in which some layers have no RoPE.
namespace chaski::model {
namespace {

constexpr int kNoRopeInterval = 4;

void drop_rope_at_intervals(int interval, ModelSpec& spec) {
  for (int layer = interval - 1; layer < spec.layer_count(); layer += interval)
    spec.layers[layer].attention.rope = {};
}

ModelSpec read_smollm3(const Fields& config) {
  ModelSpec spec = read_llama_keys(
      config, {.kv_heads = 4, .context = 32768, .tied_embeddings = true, .rope = {.theta = 2e6}});
  read_llama_biases(config, spec);
  // Despite the key's name, 1 marks a layer with RoPE.
  if (const auto has_rope = config.find<std::vector<int>>("no_rope_layers")) {
    if (has_rope->size() < spec.layers.size())
      fail("{}: \"no_rope_layers\" should have {} entries", config.source(), spec.layers.size());
    for (int layer = 0; layer < spec.layer_count(); ++layer) {
      if ((*has_rope)[layer] == 0) spec.layers[layer].attention.rope = {};
    }
  } else {
    drop_rope_at_intervals(read_size(config, "no_rope_layer_interval", kNoRopeInterval), spec);
  }
  const bool uses_window = config.get("use_sliding_window", false);
  const auto slides = [&](int layer) {
    return uses_window && spec.layers[layer].attention.rope.dimensions == 0;
  };
  read_windows(config, read_window_size(config, std::nullopt), slides, spec);
  return spec;
}

void read_smollm3_gguf(const Fields& /*own*/, ModelSpec& spec) {
  drop_rope_at_intervals(kNoRopeInterval, spec);
}

}  // namespace

Architecture smollm3() {
  return {.model_types = {"smollm3"},
          .read_config = read_smollm3,
          .names = llama_names,
          .gguf = {.name = "smollm3", .rope_pairs = true, .read_own_keys = read_smollm3_gguf},
          .own_keys = {"no_rope_layers"}};
}

}  // namespace chaski::model
