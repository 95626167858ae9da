#include "base/error.h"
#include "model/architectures/families.h"

// Phi-3, Phi-3.5 and Phi-4 are Llamas with fused projections, and most have LongRoPE.
namespace chaski::model {
namespace {

ModelSpec read_phi3(const Fields& config) {
  constexpr int kContext = 4096;
  ModelSpec spec = read_llama_keys(
      config,
      {.context = kContext,
       .norm_epsilon = 1e-5,
       .rope = {.turned_share = 1, .original_context = kContext, .has_old_longrope_names = true}});
  const Rope::Scaling scaling = spec.main_rope().scaling;
  if (scaling != Rope::Scaling::None && scaling != Rope::Scaling::LongRope)
    fail("{}: a Phi model's scaling should be longrope", scaling_keys_of(config)->source());
  read_common_window(config, spec);
  return spec;
}

TensorNames phi3_names(const ModelSpec& /*spec*/) {
  return {.qkv = "self_attn.qkv_proj", .gate_up = "mlp.gate_up_proj"};
}

}  // namespace

Architecture phi3() {
  return {.model_types = {"phi3"},
          .read_config = read_phi3,
          .names = phi3_names,
          .gguf = {.name = "phi3", .fused_qkv = true, .fused_gate = true},
          .end_markers = {"<|end|>"}};
}

}  // namespace chaski::model
