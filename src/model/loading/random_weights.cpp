#include "model/loading/random_weights.h"

#include "base/error.h"
#include "base/strings.h"
#include "model/linear.h"
#include "model/loading/recipes.h"

namespace chaski::model {
namespace {

quant::Format format_at(std::string_view recipe, const MatrixPlace& place,
                        FloatType declared_type) {
  const std::string name = to_lower(recipe);
  if (name.ends_with("fp4") && !place.part) return quant::format_of(declared_type);
  if (const quant::Format* format = gguf_format_at(recipe, place)) return *format;
  std::optional<quant::Format> format =
      load_time_format(name == "gptq" || name == "awq" ? "w4a16" : name, place.columns);
  if (!format)
    fail("--quantization {} is not known; use w8a16, w4a16, fp8, gptq, awq, Q4_K_M, {}", recipe,
         quant::format_names());
  if (!place.part) return quant::format_of(declared_type);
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
  const auto linear = [&](const MatrixPlace& place, int rows, bool has_bias = false) {
    const quant::Format format = format_at(recipe, place, spec.declared_type);
    return ops::LinearWeights{{quant::random_rows(rows, place.columns, format, ++matrices << 32)},
                              std::vector<float>(has_bias ? rows : 0, 0.01F)};
  };
  const auto norm_if = [&](bool exists, int size) {
    return exists ? std::optional(ops::NormWeights{std::vector<float>(size, 1),
                                                   std::vector<float>(spec.layer_norm ? size : 0)})
                  : std::nullopt;
  };

  ModelWeights weights{
      .embedding =
          linear({.makes_logits = spec.tied_embeddings, .columns = spec.hidden}, spec.vocabulary),
      .embedding_norm = norm_if(spec.embedding_norm, spec.hidden),
      .final_norm = *norm_if(true, spec.hidden)};
  if (!spec.tied_embeddings)
    weights.head = linear({.makes_logits = true, .columns = spec.hidden}, spec.vocabulary);
  for (const auto& [attention, mlp, wiring] : spec.layers) {
    weights.layers.push_back({.attention_norm = weights.final_norm,
                              .query_norm = norm_if(attention.qk_norm, attention.heads.size),
                              .key_norm = norm_if(attention.qk_norm, attention.heads.size),
                              .attention_output_norm = norm_if(wiring.output_norms, spec.hidden),
                              .mlp_norm = norm_if(!wiring.shared_norm, spec.hidden),
                              .mlp_output_norm = norm_if(wiring.output_norms, spec.hidden)});
  }
  for (const auto& [layer, part, inputs, sizes, has_bias] : projections_of(spec)) {
    std::vector<ops::LinearWeights> segments;
    for (const int rows : sizes) {
      const bool makes_values = segments.size() == 2;
      segments.push_back(
          linear({part, false, makes_values, inputs, layer, spec.layer_count()}, rows, has_bias));
    }
    weights.layers[layer].projections[part] = stack(segments);
  }
  return weights;
}

}  // namespace chaski::model
