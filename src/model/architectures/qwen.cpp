#include "model/architectures/families.h"

namespace chaski::model {
namespace {

constexpr int kDefaultContext = 32768;

std::vector<int> read_windows(const Fields& config, int layers) {
  if (!config.get("use_sliding_window", false)) return {};
  return read_layer_windows(config, layers, read_sliding_window(config),
                            config.get("max_window_layers", 28));
}

ModelSpec read_qwen2(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.context = kDefaultContext});
  spec.qkv_bias = true;
  spec.windows = read_windows(config, spec.layers);
  return spec;
}

void imply_qwen3(ModelSpec& spec) {
  spec.head_norms = true;
}

ModelSpec read_qwen3(const Fields& config) {
  ModelSpec spec = read_llama_keys(config, {.head_size = 128, .context = kDefaultContext});
  spec.qkv_bias = spec.attention_output_bias = config.get("attention_bias", false);
  spec.windows = read_windows(config, spec.layers);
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
