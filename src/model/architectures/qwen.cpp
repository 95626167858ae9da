#include "model/architectures/families.h"

namespace chaski::model {
namespace {

constexpr int kDefaultContext = 32768;

void read_qwen_windows(const Fields& config, ModelSpec& spec) {
  if (!config.get("use_sliding_window", false)) return;
  const int first = config.get("max_window_layers", 28);
  read_windows(config, read_window_size(config), [&](int layer) { return layer >= first; }, spec);
}

ModelSpec read_qwen2(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.context = kDefaultContext});
  spec.use_biases(true, false, false);
  read_qwen_windows(config, spec);
  return spec;
}

void imply_qwen3(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.attention.qk_norm = true;
}

ModelSpec read_qwen3(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.head_size = 128, .context = kDefaultContext});
  const bool bias = config.get("attention_bias", false);
  spec.use_biases(bias, bias, false);
  read_qwen_windows(config, spec);
  imply_qwen3(spec);
  return spec;
}

}  // namespace

Architecture qwen2() {
  return {{"qwen2"}, read_qwen2, llama_names, {.name = "qwen2"}};
}

Architecture qwen3() {
  return {{"qwen3"}, read_qwen3, llama_names, {.name = "qwen3", .imply = imply_qwen3}};
}

}  // namespace chaski::model
