#include "model/loading/random_weights.h"

#include "base/error.h"
#include "base/strings.h"
#include "model/linear.h"
#include "model/loading/recipes.h"

namespace chaski::model {
namespace {

using Role = MatrixPlace::Role;

quant::Format format_at(std::string_view recipe, const MatrixPlace& place,
                        FloatType declared_type) {
  if (const quant::Format* format = gguf_format_at(recipe, place)) return *format;
  const std::string name = to_lower(recipe);
  std::optional<quant::Format> format =
      load_time_format(name == "gptq" || name == "awq" ? "w4a16" : name, place.columns);
  if (!format)
    fail("--quantization {} is not known; use w8a16, w4a16, fp8, gptq, awq, Q4_K_M, {}", recipe,
         quant::format_names());
  if (place.role == Role::Embedding || place.role == Role::Head)
    return quant::format_of(declared_type);
  if (name == "gptq") format->name = "GPTQ4";
  if (name == "awq") {
    auto& tile = std::get<quant::TileFormat>(format->encoding);
    tile.has_offset = tile.zero_points = true;
    format->name = "AWQ";
  }
  return *format;
}

}  // namespace

ModelWeights random_weights(const ModelSpec& spec, std::string_view recipe) {
  std::uint64_t matrices = 0;
  int layer = 0;
  const auto linear = [&](Role role, int rows, int columns, bool has_bias = false) {
    const quant::Format format =
        format_at(recipe, {role, columns, layer, spec.layers}, spec.declared_type);
    return ops::LinearWeights{{quant::random_rows(rows, columns, format, ++matrices << 32)},
                              std::vector<float>(has_bias ? rows : 0, 0.01F)};
  };
  const auto norm_if = [&](bool exists, int size) {
    return exists ? std::optional(ops::NormWeights{std::vector<float>(size, 1),
                                                   std::vector<float>(spec.layer_norm ? size : 0)})
                  : std::nullopt;
  };

  using enum Role;
  ModelWeights weights{
      .embedding = linear(spec.tied_embeddings ? Head : Embedding, spec.vocabulary, spec.hidden),
      .embedding_norm = norm_if(spec.embedding_norm, spec.hidden),
      .final_norm = *norm_if(true, spec.hidden)};
  if (!spec.tied_embeddings) weights.head = linear(Head, spec.vocabulary, spec.hidden);
  for (; layer < spec.layers; ++layer) {
    weights.layers.push_back(
        {.attention_norm = weights.final_norm,
         .qkv = stack({linear(Other, spec.query_width(), spec.hidden, spec.qkv_bias),
                       linear(Other, spec.kv_width(), spec.hidden, spec.qkv_bias),
                       linear(Value, spec.kv_width(), spec.hidden, spec.qkv_bias)}),
         .query_norm = norm_if(spec.head_norms, spec.head_size),
         .key_norm = norm_if(spec.head_norms, spec.head_size),
         .attention_output =
             linear(Other, spec.hidden, spec.query_width(), spec.attention_output_bias),
         .attention_output_norm = norm_if(spec.branch_norms, spec.hidden),
         .mlp_norm = norm_if(!spec.shared_norm, spec.hidden),
         .gate = spec.is_gated()
                     ? std::optional(linear(Other, spec.feed_forward, spec.hidden, spec.mlp_bias))
                     : std::nullopt,
         .up = linear(Other, spec.feed_forward, spec.hidden, spec.mlp_bias),
         .down = linear(Down, spec.hidden, spec.feed_forward, spec.mlp_bias),
         .mlp_output_norm = norm_if(spec.branch_norms, spec.hidden)});
  }
  return weights;
}

}  // namespace chaski::model
