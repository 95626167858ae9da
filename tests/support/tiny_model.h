#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "base/random.h"
#include "chaski/engine.h"
#include "model/loading/random_weights.h"
#include "model/model.h"

namespace chaski::testing {

/// Two layers of random weights. A token below 256 is that byte, and the rest have no text.
inline model::Model tiny_model(std::string_view recipe = "F16", FloatType dtype = FloatType::F16) {
  set_quiet(true);
  const model::LayerSpec layer{
      {.heads = {4, 2, 64}, .rope = {.dimensions = 64, .original_context = 2048}}, {512}};
  const model::ModelSpec spec{.architecture = "llama",
                              .hidden = 256,
                              .vocabulary = 300,
                              .declared_context = 2048,
                              .layers = {layer, layer}};
  return {.spec = spec,
          .weights = model::random_weights(spec, recipe),
          .dtype = dtype,
          .cache_type = ops::cache_type_of(dtype),
          .tokenizer = std::make_shared<tokenizer::Tokenizer>(tokenizer::Tokenizer::of_bytes())};
}

/// A BERT with the same tokens. It embeds by the mean, or scores by a classifier.
inline model::Model tiny_encoder(model::Task task, std::string_view recipe = "F16",
                                 FloatType dtype = FloatType::F16) {
  using model::PoolingSpec;
  model::Model model = tiny_model();
  const model::LayerSpec layer{{.heads = {3, 3, 32}, .qkv_bias = true, .is_causal = false},
                               {544, ops::Activation::Gelu, false, true},
                               {.post_norm = true}};
  PoolingSpec head{task, PoolingSpec::Mode::Mean, {}, true};
  if (task == model::Task::Score) {
    head.mode = PoolingSpec::Mode::First;
    head.dense = {{96, 96, true, ops::Activation::Tanh}, {96, 1, true}};
  }
  model.spec = {.architecture = "bert",
                .hidden = 96,
                .vocabulary = 300,
                .declared_context = 600,
                .layers = {layer, layer},
                .layer_norm = true,
                .first_position_row = 0,
                .token_types = 2,
                .pooling = head};
  model.weights = model::random_weights(model.spec, recipe);
  model.dtype = dtype;
  return model;
}

inline std::vector<TokenId> random_tokens(int count, std::uint64_t key) {
  std::vector<TokenId> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = static_cast<TokenId>(random_bits(key, i) % 256);
  return tokens;
}

inline Completion reply_to(Engine& engine, Request request) {
  return engine.generate({std::move(request)})[0][0];
}

}  // namespace chaski::testing
