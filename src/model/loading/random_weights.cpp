#include "model/loading/random_weights.h"

#include "base/error.h"
#include "base/random.h"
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
        .final_norm = norm(spec_.residual_width())};
    if (spec_.first_position_row) weights.position_embedding = table(spec_.declared_context);
    if (spec_.token_types > 0) weights.type_embedding = table(spec_.token_types);
    for (const DenseSpec& dense : spec_.pooling ? spec_.pooling->dense : std::vector<DenseSpec>()) {
      weights.pooling_head.push_back(
          linear_in(quant::format_of(FloatType::F32), dense.outputs, dense.inputs, dense.bias));
    }
    if (!spec_.tied_embeddings && !spec_.pooling)
      weights.head = linear({.makes_logits = true, .columns = spec_.hidden}, spec_.vocabulary);
    for (int index = 0; index < spec_.layer_count(); ++index)
      weights.layers.push_back(layer(index));
    if (const int width = spec_.layer_count() * spec_.layer_input_width; width > 0) {
      weights.layer_inputs = {linear({.columns = width}, spec_.vocabulary),
                              linear({.columns = spec_.hidden}, width),
                              norm(spec_.layer_input_width)};
    }
    weights.final_gates = final_gates();
    if (spec_.draft_layer) weights.draft_head = draft_head();
    return weights;
  }

 private:
  std::optional<StreamGateWeights> final_gates() {
    if (spec_.streams == 1) return std::nullopt;
    const int width = spec_.residual_width(), rank = spec_.stream_gate_rank;
    return StreamGateWeights{linear({.columns = width}, rank), linear({.columns = rank}, width)};
  }

  ops::LinearWeights table(int rows) {
    return linear_in(quant::format_of(spec_.declared_type), rows, spec_.hidden, false);
  }

  DraftHeadWeights draft_head() {
    const int hidden = spec_.hidden, width = spec_.residual_width();
    return {norm(hidden),
            norm(width),
            linear({.columns = hidden}, hidden),
            linear({.columns = hidden}, hidden),
            layer(spec_.layer_count()),
            norm(width),
            final_gates()};
  }

  /// Values from −0.5 to 0.5.
  std::vector<float> noise(int count) {
    std::vector<float> values(count);
    const std::uint64_t key = ++matrices_ << 32;
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(random_fraction(key, i) - 0.5);
    return values;
  }

  /// Its heads forget over tens of tokens.
  ops::DeltaNetWeights delta_net(const ops::DeltaNetShape& net) {
    return {noise(net.convolved_width() * net.taps), std::vector(net.value_heads, -0.05F),
            noise(net.value_heads), norm(net.value_size)};
  }

  NgramWeights ngrams(const NgramSpec& spec) {
    const int width = spec_.residual_width();
    NgramWeights weights{{.end_token = spec.end_token},
                         norm(width),
                         norm(width),
                         norm(width),
                         noise(width * spec.taps)};
    ops::NgramTableWeights& table = weights.table;
    for (int age = 0; age < spec.longest; ++age)
      table.multipliers.push_back(static_cast<std::int64_t>(random_bits(0, age) | 1));
    for (std::int64_t head = 0; head < spec.heads; ++head) {
      table.heads.push_back({head * spec.rows, spec.rows});
      table.shards.push_back(linear_in(quant::format_of(spec_.declared_type), spec.rows,
                                       spec.width / spec.heads, false)
                                 .segments[0]);
    }
    return weights;
  }

  LayerWeights layer(int index) {
    const LayerSpec& own = spec_.layer(index);
    const AttentionSpec& attention = own.attention;
    const Wiring& wiring = own.wiring;
    const bool has_qk_norm = attention.qk_norm && !own.delta_net;
    const bool has_index = attention.index.size > 0 && !own.delta_net;
    LayerWeights weights{
        .attention_norm = norm(spec_.residual_width()),
        .query_norm = norm_if(has_qk_norm, attention.heads.size),
        .key_norm = norm_if(has_qk_norm && !attention.borrows_kv, attention.heads.size),
        .attention_output_norm = norm_if(wiring.output_norms, spec_.hidden),
        .mlp_norm = norm_if(!wiring.shared_norm, spec_.residual_width()),
        .mlp_output_norm = norm_if(wiring.output_norms, spec_.hidden),
        .sinks = std::vector<float>(attention.sinks ? attention.heads.queries : 0, 0.5F),
        .layer_input_norm = norm_if(spec_.layer_input_width > 0, spec_.hidden),
        .index_query_norm = norm_if(has_index, attention.index.size),
        .index_key_norm = norm_if(has_index, attention.index.size)};
    if (own.delta_net) weights.delta_net = delta_net(*own.delta_net);
    if (own.ngrams) weights.ngrams = ngrams(*own.ngrams);
    for (const auto& [layer, part, inputs, sizes, has_bias] : projections_of(spec_, index)) {
      std::vector<ops::LinearWeights> segments;
      for (const int rows : sizes) {
        const bool makes_values = segments.size() == 2 && !own.delta_net;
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
