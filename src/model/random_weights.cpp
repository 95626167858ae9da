#include "model/random_weights.h"

#include "base/error.h"
#include "base/strings.h"
#include "model/tensor_finder.h"

namespace chaski::model {
namespace {

enum class Role { Head, Value, Down, Other };

/// llama.cpp's mixture, which spends more bits where they count most.
std::string_view q4_k_m_format(Role role, int layer, int layers) {
  const bool sensitive =
      layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
  return role == Role::Head || (role != Role::Other && sensitive) ? "Q6_K" : "Q4_K";
}

const quant::Format& format_in(std::string_view recipe, Role role, int layer, int layers) {
  const std::string wanted = to_lower(recipe);
  if (wanted == "q4_k_m") return *quant::find_format(q4_k_m_format(role, layer, layers));
  for (const quant::Format& format : quant::formats()) {
    if (to_lower(format.name) == wanted) return format;
  }
  fail("--quantization {} is not known; use Q4_K_M, {}", recipe, quant::format_names());
}

}  // namespace

ModelWeights random_weights(const ModelSpec& spec, std::string_view recipe) {
  std::uint64_t matrices = 0;
  int layer = 0;
  const auto linear = [&](Role role, int rows, int columns, bool has_bias = false) {
    const quant::Format& format = format_in(recipe, role, layer, spec.layers);
    return Linear{{quant::random_rows(rows, columns, format, ++matrices << 32)},
                  std::vector<float>(has_bias ? rows : 0, 0.01F)};
  };
  const Norm norm{std::vector<float>(spec.hidden, 1)};

  using enum Role;
  ModelWeights weights{
      .embedding = linear(spec.tied_embeddings ? Head : Other, spec.vocabulary, spec.hidden),
      .final_norm = norm};
  if (!spec.tied_embeddings) weights.head = linear(Head, spec.vocabulary, spec.hidden);
  for (; layer < spec.layers; ++layer) {
    weights.layers.push_back(
        {.attention_norm = norm,
         .qkv = stack({linear(Other, spec.query_width(), spec.hidden, spec.qkv_bias),
                       linear(Other, spec.kv_width(), spec.hidden, spec.qkv_bias),
                       linear(Value, spec.kv_width(), spec.hidden, spec.qkv_bias)}),
         .attention_output =
             linear(Other, spec.hidden, spec.query_width(), spec.attention_output_bias),
         .mlp_norm = norm,
         .gate = linear(Other, spec.feed_forward, spec.hidden, spec.mlp_bias),
         .up = linear(Other, spec.feed_forward, spec.hidden, spec.mlp_bias),
         .down = linear(Down, spec.hidden, spec.feed_forward, spec.mlp_bias)});
  }
  return weights;
}

}  // namespace chaski::model
