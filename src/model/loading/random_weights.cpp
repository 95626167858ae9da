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

class RandomModel {
 public:
  RandomModel(const ModelSpec& spec, std::string_view recipe) : spec_(spec), recipe_(recipe) {}

  ModelWeights weights() {
    ModelWeights weights{
        .embedding = linear({.makes_logits = spec_.tied_embeddings, .columns = spec_.hidden},
                            spec_.vocabulary),
        .embedding_norm = norm_if(spec_.embedding_norm, spec_.hidden),
        .final_norm = norm(spec_.hidden)};
    if (!spec_.tied_embeddings)
      weights.head = linear({.makes_logits = true, .columns = spec_.hidden}, spec_.vocabulary);
    for (int index = 0; index < spec_.layer_count(); ++index)
      weights.layers.push_back(layer(index));
    if (const int width = spec_.layer_count() * spec_.layer_input_width; width > 0) {
      weights.layer_inputs = {linear({.columns = width}, spec_.vocabulary),
                              linear({.columns = spec_.hidden}, width),
                              norm(spec_.layer_input_width)};
    }
    return weights;
  }

 private:
  LayerWeights layer(int index) {
    const LayerSpec& own = spec_.layer(index);
    const AttentionSpec& attention = own.attention;
    const Wiring& wiring = own.wiring;
    LayerWeights weights{
        .attention_norm = norm(spec_.hidden),
        .query_norm = norm_if(attention.qk_norm, attention.heads.size),
        .key_norm = norm_if(attention.qk_norm && !attention.borrows_kv, attention.heads.size),
        .attention_output_norm = norm_if(wiring.output_norms, spec_.hidden),
        .mlp_norm = norm_if(!wiring.shared_norm, spec_.hidden),
        .mlp_output_norm = norm_if(wiring.output_norms, spec_.hidden),
        .sinks = std::vector<float>(attention.sinks ? attention.heads.queries : 0, 0.5F),
        .layer_input_norm = norm_if(spec_.layer_input_width > 0, spec_.hidden)};
    for (const auto& [layer, part, inputs, sizes, has_bias] : projections_of(spec_, index)) {
      std::vector<ops::LinearWeights> segments;
      for (const int rows : sizes) {
        const bool makes_values = segments.size() == 2;
        segments.push_back(linear({part, false, makes_values, inputs, layer, spec_.layer_count()},
                                  rows, has_bias));
      }
      weights.projections[part] = stack(segments);
    }
    if (own.experts) add_experts(*own.experts, index, weights);
    return weights;
  }

  void add_experts(const ExpertsSpec& experts, int layer, LayerWeights& weights) {
    const auto matrix = [&](Part part, int rows, int columns) {
      return linear({part, false, false, columns, layer, spec_.layer_count(), true}, rows,
                    experts.bias);
    };
    const int count = experts.routing.experts, hidden = spec_.hidden;
    for (int index = 0; index < count; ++index) {
      weights.experts.push_back({matrix(Part::Gate, experts.width, hidden),
                                 matrix(Part::Up, experts.width, hidden),
                                 matrix(Part::Down, hidden, experts.width)});
    }
    const quant::Format& floats = quant::format_of(FloatType::F32);
    weights.router.logits = linear_in(floats, count, hidden, experts.bias);
    if (experts.shared_gate) weights.router.shared_gate = linear_in(floats, 1, hidden, false);
    if (experts.choice_bias) weights.router.choice_bias.resize(count);
    if (!experts.own_norms) return;
    weights.router.scales.resize(count, 1);
    weights.expert_norms = {norm(hidden), norm(hidden), norm(hidden), norm(hidden)};
  }

  ops::LinearWeights linear(const MatrixPlace& place, int rows, bool has_bias = false) {
    // As in gpt-oss, MXFP4 is for the experts alone.
    const bool stays_float =
        to_lower(recipe_) == "mxfp4" && spec_.experts() != nullptr && !place.is_expert;
    return linear_in(stays_float ? quant::format_of(spec_.declared_type)
                                 : format_at(recipe_, place, spec_.declared_type),
                     rows, place.columns, has_bias);
  }

  ops::LinearWeights linear_in(const quant::Format& format, int rows, int columns, bool has_bias) {
    return {{quant::random_rows(rows, columns, format, ++matrices_ << 32)},
            std::vector<float>(has_bias ? rows : 0, 0.01F)};
  }

  ops::NormWeights norm(int size) const {
    return {std::vector<float>(size, 1), std::vector<float>(spec_.layer_norm ? size : 0)};
  }

  std::optional<ops::NormWeights> norm_if(bool exists, int size) const {
    return exists ? std::optional(norm(size)) : std::nullopt;
  }

  const ModelSpec& spec_;
  std::string_view recipe_;
  std::uint64_t matrices_ = 0;
};

}  // namespace

ModelWeights random_weights(const ModelSpec& spec, std::string_view recipe) {
  return RandomModel(spec, recipe).weights();
}

}  // namespace chaski::model
