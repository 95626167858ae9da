#include "model/architecture.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "base/error.h"
#include "model/architectures/families.h"
#include "model/gguf_form.h"

namespace chaski::model {
namespace {

using checkpoint::Convention;

// Keys of related models, and of checkpoints' own code, that change what a model computes.
constexpr auto kUnfollowedKeys =
    std::to_array<std::string_view>({"apply_residual_connection_post_layernorm",
                                     "attention_multiplier",
                                     "attn_logit_softcapping",
                                     "clip_qkv",
                                     "embedding_multiplier",
                                     "final_logit_softcapping",
                                     "logit_scale",
                                     "logits_scaling",
                                     "no_rope_layers",
                                     "num_experts",
                                     "num_local_experts",
                                     "position_encoding_2d",
                                     "pre_seq_len",
                                     "quantization_bit",
                                     "query_pre_attn_scalar",
                                     "residual_multiplier",
                                     "scale_depth",
                                     "scale_emb",
                                     "use_bidirectional_attention",
                                     "use_dynamic_ntk",
                                     "use_logn_attn",
                                     "use_qk_norm",
                                     "vision_config"});

const std::vector<Architecture>& architectures() {
  static const std::vector all = {llama(),   mistral(), qwen2(), qwen3(), baichuan(),
                                  chatglm(), glm(),     glm4(),  bloom(), falcon()};
  return all;
}

const Architecture& architecture_named(std::string_view name, bool in_gguf,
                                       const std::string& source) {
  std::vector<std::string_view> known;
  for (const Architecture& architecture : architectures()) {
    const std::vector names =
        in_gguf ? std::vector{architecture.gguf.name} : architecture.model_types;
    if (std::ranges::count(names, name) > 0) return architecture;
    if (std::ranges::count(known, names[0]) == 0) known.push_back(names[0]);
  }
  fail("{}: the architecture \"{:.60}\" is not supported; chaski runs {}", source, name,
       fmt::join(known, ", "));
}

ModelSpec read_config(const Architecture& architecture, const Fields& config) {
  for (const std::string_view key : kUnfollowedKeys) {
    if (config.is_set(key))
      fail("{}: \"{}\" is not supported, and ignoring it would change the results", config.source(),
           key);
  }
  ModelSpec spec = architecture.read_config(config);
  const std::string type = config.get("dtype", config.get<std::string>("torch_dtype", ""));
  spec.declared_type = float_type_named(type).value_or(FloatType::F16);
  return spec;
}

}  // namespace

const Architecture& architecture_of(const checkpoint::Checkpoint& checkpoint) {
  if (checkpoint.convention == Convention::Meta) return architectures().front();
  const bool is_gguf = checkpoint.convention == Convention::Gguf;
  const auto name =
      checkpoint.fields().require<std::string>(is_gguf ? "general.architecture" : "model_type");
  return architecture_named(name, is_gguf, checkpoint.config_path);
}

const Architecture& architecture_of(const ModelSpec& spec) {
  return architecture_named(spec.architecture, false, "the model");
}

ModelSpec read_spec(const checkpoint::Checkpoint& checkpoint) {
  const Architecture& architecture = architecture_of(checkpoint);
  ModelSpec spec = checkpoint.convention == Convention::Meta ? read_meta_spec(checkpoint)
                   : checkpoint.convention == Convention::Gguf
                       ? read_gguf_spec(checkpoint, architecture.gguf)
                       : read_config(architecture, checkpoint.fields());
  spec.architecture = architecture.model_types.front();
  check(spec, checkpoint.config_path.string());
  return spec;
}

TensorNames names_in(const checkpoint::Checkpoint& checkpoint, const ModelSpec& spec) {
  if (checkpoint.convention == Convention::Meta) return meta_names();
  const auto has = [&](const std::string& module) {
    return checkpoint.tensors.contains(module + ".weight");
  };
  if (checkpoint.convention == Convention::Gguf) {
    GgufForm form = architecture_of(checkpoint).gguf;
    form.fused_qkv = has("blk.0.attn_qkv");
    TensorNames names = gguf_names(spec, form);
    // llama.cpp's converter leaves such a head as it finds it.
    names.unit_head = architecture_of(checkpoint).names(spec).unit_head;
    return names;
  }
  TensorNames names = architecture_of(checkpoint).names(spec);
  if (has(names.embedding)) names.root.clear();
  return names;
}

int read_any_size(const Fields& config, std::initializer_list<std::string_view> keys,
                  std::optional<int> usual) {
  for (const std::string_view key : keys) {
    if (config.has(key)) return read_size(config, key);
  }
  return read_size(config, *keys.begin(), usual);
}

}  // namespace chaski::model
