#include "model/config/architecture.h"

#include <algorithm>
#include <cstring>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "model/architectures/families.h"
#include "model/config/gguf_form.h"
#include "model/config/wrappers.h"

namespace chaski::model {
namespace {

using checkpoint::Convention;

// Keys of related models, and of checkpoints' own code, that change what a model computes.
// Any other key that a family's reader does not ask for is one that transformers does not use.
constexpr KeyList kUnfollowedKeys{
    "apply_residual_connection_post_layernorm attention_chunk_size attention_multiplier "
    "attn_logit_softcapping clip_qkv configuration_files embedding_multiplier "
    "final_logit_softcapping logit_scale logits_scaling n_routed_experts no_rope_layers "
    "num_experts "
    "num_local_experts per_layer_config position_encoding_2d pre_seq_len quantization_bit "
    "query_pre_attn_scalar residual_multiplier scale_depth scale_emb transformers_weights "
    "text_config use_bidirectional_attention use_dynamic_ntk use_logn_attn use_qk_norm "
    "vision_config"};

const std::vector<Architecture>& architectures() {
  static const std::vector all = {
      llama(),     mistral(),     qwen2(),   qwen3(),      baichuan(), chatglm(),
      glm(),       glm4(),        bloom(),   falcon(),     gemma2(),   gemma3(),
      phi3(),      granite(),     smollm3(), ministral3(), mixtral(),  qwen2_moe(),
      qwen3_moe(), granite_moe(), gpt_oss(), glm4_moe(),   gemma4(),   qwen3_next(),
      qwen3_5(),   qwen3_5_moe(), qwen4(),   qwen4_moe(),  bert(),     xlm_roberta()};
  return all;
}

const Architecture& architecture_named(std::string_view name, bool in_gguf,
                                       const std::string& source) {
  std::vector<std::string_view> known;
  for (const Architecture& architecture : architectures()) {
    const std::vector names =
        in_gguf ? std::vector{architecture.gguf.name} : architecture.model_types;
    const bool is_supported = !in_gguf || architecture.gguf.is_supported;
    if (std::ranges::count(names, name) > 0) {
      if (is_supported) return architecture;
      fail(
          "{}: GGUF files of \"{}\" are not supported, since their layout is not settled; use the "
          "model's safetensors",
          source, name);
    }
    if (is_supported && std::ranges::count(known, names[0]) == 0) known.push_back(names[0]);
  }
  fail("{}: the architecture \"{:.60}\" is not supported; chaski runs {}", source, name,
       fmt::join(known, ", "));
}

ModelSpec read_config(const Architecture& architecture, const Fields& config) {
  refuse_if_set(config, kUnfollowedKeys, architecture.own_keys);
  if (config.mentions("is_causal") && !config.is_set("is_causal")) refuse_key(config, "is_causal");
  ModelSpec spec = architecture.read_config(config);
  // A family that has windows has read the layers' types by now.
  if (spec.narrowest_window() == ops::kNoWindow && !architecture.own_keys.contains("layer_types"))
    read_windows(config, std::nullopt, {}, spec);
  const std::optional<FloatType> type =
      float_type_named(config.get("dtype", config.get<std::string>("torch_dtype", "")));
  spec.declared_type = type.value_or(FloatType::F16);
  spec.declares_type = type.has_value();
  return spec;
}

bool are_equal(const checkpoint::Tensor& one, const checkpoint::Tensor& other) {
  constexpr std::size_t kChunkBytes = 4 << 20;
  const std::size_t size = one.bytes.size();
  if (one.type != other.type || one.shape != other.shape || one.strides != other.strides ||
      size != other.bytes.size())
    return false;
  if (one.bytes.data() == other.bytes.data()) return true;
  for (std::size_t first = 0; first < size; first += kChunkBytes) {
    const std::size_t count = std::min(kChunkBytes, size - first);
    const bool same = std::memcmp(&one.bytes[first], &other.bytes[first], count) == 0;
    one.file->release(one.bytes.subspan(first, count));
    other.file->release(other.bytes.subspan(first, count));
    if (!same) return false;
  }
  return true;
}

/// Such a head is used even if the config ties it to the embedding, as in transformers.
bool has_own_head(const checkpoint::Checkpoint& checkpoint, const TensorNames& names) {
  const checkpoint::Tensors& tensors = checkpoint.tensors;
  const auto embedding = tensors.find(names.root + names.embedding + ".weight");
  if (embedding == tensors.end()) return false;
  const auto head = tensors.find(names.head + ".weight");
  if (head != tensors.end()) return !are_equal(head->second, embedding->second);
  return tensors.contains(names.head + ".qweight") ||
         tensors.contains(names.head + ".weight_packed");
}

}  // namespace

const Architecture& architecture_of(const checkpoint::Checkpoint& checkpoint) {
  if (checkpoint.convention == Convention::Meta) return architectures().front();
  const bool is_gguf = checkpoint.convention == Convention::Gguf;
  const auto name =
      checkpoint.fields().require<std::string>(is_gguf ? "general.architecture" : "model_type");
  // llama.cpp counts Mixtral as a Llama.
  if (is_gguf && name == "llama" && checkpoint.fields().get("llama.expert_count", 0) > 1)
    return architecture_named("mixtral", false, checkpoint.config_path);
  return architecture_named(wrapped_type_of(checkpoint).value_or(name), is_gguf,
                            checkpoint.config_path);
}

const Architecture& architecture_of(const ModelSpec& spec) {
  return architecture_named(spec.architecture, false, "the model");
}

ModelSpec read_spec(const checkpoint::Checkpoint& checkpoint) {
  const Architecture& architecture = architecture_of(checkpoint);
  ModelSpec spec = checkpoint.convention == Convention::Meta ? read_meta_spec(checkpoint)
                   : checkpoint.convention == Convention::Gguf
                       ? read_gguf_spec(checkpoint, architecture.gguf)
                       : read_config(architecture, Fields(text_config_of(checkpoint),
                                                          checkpoint.text_fields().source()));
  spec.architecture = architecture.model_types.front();
  if (checkpoint.convention != Convention::HuggingFace) spec.declares_type = false;
  check(spec, checkpoint.config_path.string());
  if (checkpoint.tensors.empty()) return spec;
  architecture.identify_variant(checkpoint, spec);
  if (spec.tied_embeddings && has_own_head(checkpoint, names_in(checkpoint, spec)))
    spec.tied_embeddings = false;
  return spec;
}

TensorNames names_in(const checkpoint::Checkpoint& checkpoint, const ModelSpec& spec) {
  if (checkpoint.convention == Convention::Meta) return meta_names();
  const auto has = [&](const std::string& module) {
    return checkpoint.tensors.contains(module + ".weight");
  };
  if (checkpoint.convention == Convention::Gguf) {
    GgufForm form = architecture_of(checkpoint).gguf;
    form.fused_qkv = has(fmt::format("blk.{}.attn_qkv", spec.first_attention_layer()));
    TensorNames names = gguf_names(spec, form);
    // The first files of Qwen3-Next keep its fused module.
    if (has("blk.0.ssm_in")) names.delta_net.qkv_and_gate = "ssm_in";
    return names;
  }
  TensorNames names = architecture_of(checkpoint).names(spec);
  names.find_root(checkpoint.tensors);
  return names;
}

}  // namespace chaski::model
