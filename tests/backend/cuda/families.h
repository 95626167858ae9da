#pragma once

#include <string>

#include "support/tiny_model.h"

namespace chaski::testing {

/// A small model with the parts of a family that a Llama lacks.
inline model::Model small_family(const std::string& family, FloatType type,
                                 std::string_view recipe) {
  model::Model model = tiny_model("F16", type);
  model::ModelSpec& spec = model.spec;
  spec.hidden = 64;
  for (model::LayerSpec& layer : spec.layers) {
    layer.mlp.width = 96;
    layer.attention.heads = {2, 1, 32};
    layer.attention.rope.dimensions = 32;
  }
  model::LayerSpec &first = spec.layers[0], &last = spec.layers[1];
  if (family == "gpt_oss") {
    first.attention.window = 20;
    for (model::LayerSpec& layer : spec.layers) {
      layer.attention.sinks = true;
      layer.mlp.width = 0;
      layer.experts = {
          .routing = {5, 2}, .width = 64, .gating = {.limit = 7, .slope = 1.702F}, .bias = true};
    }
  } else if (family == "qwen3_5") {
    last.attention.output_gate = last.attention.qk_norm = true;
    last.experts = {.routing = {5, 2}, .width = 64, .shared_gate = true};
    spec.draft_layer = last;
    first.delta_net = {1, 3, 16, 32, 4};
  } else if (family == "gemma4") {
    spec.layer_input_width = 32;
    first.attention.window = 20;
    last.attention.heads.size = 512;
    for (model::LayerSpec& layer : spec.layers) {
      layer.attention.qk_norm = layer.attention.value_norm = layer.wiring.output_norms = true;
      layer.mlp.activation = ops::Activation::TanhGelu;
    }
    spec.layers.push_back(spec.layers[1]);
    spec.layers.back().attention.borrows_kv = true;
  }
  model.weights = model::random_weights(spec, recipe);
  return model;
}

}  // namespace chaski::testing
