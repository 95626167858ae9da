#include "model/loading/find_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/config/gguf_form.h"
#include "model/linear.h"
#include "model/loading/find_experts.h"
#include "model/loading/find_ngrams.h"
#include "model/loading/stored_segments.h"
#include "model/pooling/find_head.h"

namespace chaski::model {
namespace {

ops::LinearWeights find_projection(const ModelSpec& spec, const TensorNames& names,
                                   const Projection& projection, TensorFinder& tensors) {
  std::vector<ops::LinearWeights> segments;
  for (const StoredSegment& stored : stored_segments(spec, names, projection)) {
    const ops::LinearWeights module =
        tensors.linear(stored.module, stored.module_rows, projection.inputs, projection.has_bias);
    segments.push_back(stored.is_whole_module() ? module : pick(module, stored.rows));
  }
  return stack(segments);
}

ops::NormWeights find_norm(const ModelSpec& spec, const TensorNames& names,
                           const std::string& module, int size, TensorFinder& tensors) {
  ops::NormWeights norm = tensors.norm(module, size, spec.layer_norm);
  if (names.norms_add_one) {
    for (float& scale : norm.scale) scale += 1;
  }
  return norm;
}

/// The module of the norm that the layer `index` starts with, or for the index after the last, that
/// of the final norm. With norms after the blocks, it is the last norm before that layer.
std::string norm_before(const ModelSpec& spec, const TensorNames& names, int index) {
  if (spec.layers[0].wiring.post_norm) {
    return index == 0 ? names.root + names.embedding_norm
                      : names.layer(index - 1) + names.mlp_output_norm;
  }
  return index == spec.layer_count() ? names.root + names.final_norm
                                     : names.layer(index) + names.attention_norm;
}

void find_position_tables(const ModelSpec& spec, const TensorNames& names, TensorFinder& tensors,
                          ModelWeights& weights) {
  const auto table = [&](const std::string& module, int rows) {
    return ops::LinearWeights{{tensors.table(names.root + module, rows, spec.hidden)}};
  };
  if (const std::optional<int> first = spec.first_position_row) {
    weights.position_embedding =
        slice(table(names.position_embedding, *first + spec.declared_context), *first,
              spec.declared_context);
  }
  if (spec.token_types > 0) weights.type_embedding = table(names.type_embedding, spec.token_types);
}

double length_of(const std::vector<float>& row) {
  return std::max(std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0)), 1e-12);
}

/// A quantised head that was scaled before it was rounded can stay as small as it is.
bool is_rounded_from_unit_rows(const quant::WeightRows& source) {
  if (source.is_float()) return false;
  std::vector<float> whole(source.columns());
  for (int row = 0; row < source.rows(); row += 1 + source.rows() / 64) {
    dequantize_row(source, row, whole);
    if (std::abs(length_of(whole) - 1) > 0.03) return false;
  }
  return true;
}

ops::LinearWeights with_unit_rows(const ops::LinearWeights& linear) {
  const quant::Weights& source = linear.segments[0];
  if (is_rounded_from_unit_rows(*source)) return linear;
  const auto compute = [source](int row, int first, std::span<float> weights) {
    std::vector<float> whole(source->columns());
    dequantize_row(*source, row, whole);
    const double length = length_of(whole);
    for (float& weight : weights) weight = static_cast<float>(whole[first++] / length);
  };
  return {
      {quant::computed_rows(source->rows(), source->columns(), FloatType::F32, compute, {source})}};
}

LayerInputWeights find_layer_inputs(const ModelSpec& spec, const TensorNames& names,
                                    TensorFinder& tensors) {
  const int width = spec.layer_count() * spec.layer_input_width;
  // The table may have rows for more tokens than the model has.
  const std::string table = names.root + names.layer_input_table;
  const std::vector shape = tensors.shape_of(table + ".weight");
  const auto rows =
      std::clamp<std::int64_t>(shape.empty() ? 0 : shape[0], spec.vocabulary, kMaxSize);
  return {slice({{tensors.table(table, static_cast<int>(rows), width)}}, 0, spec.vocabulary),
          tensors.linear(names.root + names.layer_input_projection, width, spec.hidden),
          find_norm(spec, names, names.root + names.layer_input_projection_norm,
                    spec.layer_input_width, tensors)};
}

ops::DeltaNetWeights find_delta_net(const ops::DeltaNetShape& net, const DeltaNetNames& names,
                                    const std::string& layer, TensorFinder& tensors) {
  // Unlike the model's other norms, this one never has 1 added.
  ops::DeltaNetWeights weights{
      tensors.taps(layer + names.convolution_tensor, net.convolved_width(), net.taps),
      tensors.vector(layer + names.decay_tensor, net.value_heads),
      tensors.vector(layer + names.step_bias_tensor, net.value_heads),
      tensors.norm(layer + names.norm, net.value_size, false)};
  for (float& rate : weights.decay_rates) rate = names.stores_decay_logs ? -std::exp(rate) : rate;
  return weights;
}

NgramWeights find_ngrams(const ModelSpec& spec, const TensorNames& names, const NgramSpec& ngrams,
                         const std::string& prefix, TensorFinder& tensors) {
  const int width = spec.residual_width();
  const auto norm = [&](const char* name) {
    return find_norm(spec, names, prefix + name, width, tensors);
  };
  return {find_ngram_table(ngrams, prefix + "ple_embedding.", tensors), norm("norm_key"),
          norm("norm_query"), norm("norm_conv"),
          tensors.taps(prefix + "conv1d.weight", width, ngrams.taps)};
}

/// Null for a model with one stream.
std::optional<StreamGateWeights> find_final_gates(const ModelSpec& spec, const std::string& root,
                                                  TensorFinder& tensors) {
  if (spec.streams == 1) return std::nullopt;
  const std::string module = root + "hyper_connection_mixer.input_mix_weight_";
  return StreamGateWeights{
      tensors.linear(module + "down", spec.stream_gate_rank, spec.residual_width()),
      tensors.linear(module + "up", spec.residual_width(), spec.stream_gate_rank)};
}

DraftHeadWeights find_draft_head(const ModelSpec& model, const TensorNames& model_names,
                                 TensorFinder& tensors) {
  const ModelSpec spec = model.of_draft_head();
  const TensorNames names = model_names.of_draft_head(model.layer_count());
  const DraftHeadNames& own = names.draft_head;
  const auto norm = [&](const std::string& name, int size) {
    return find_norm(spec, names, own.root + name, size, tensors);
  };
  const int hidden = spec.hidden;
  DraftHeadWeights head{.embedding_norm = norm(own.embedding_norm, hidden),
                        .hidden_norm = norm(own.hidden_norm, spec.residual_width()),
                        .layer = find_layer(spec, names, 0, tensors),
                        .final_norm = norm(own.final_norm, spec.residual_width()),
                        .final_gates = find_final_gates(spec, own.root, tensors)};
  if (spec.streams > 1) {
    head.embedding_projection =
        tensors.linear(own.root + own.projection + "_embedding", hidden, hidden);
    head.hidden_projection = tensors.linear(own.root + own.projection + "_hidden", hidden, hidden);
  } else {
    const quant::Weights both =
        tensors.linear(own.root + own.projection, hidden, 2 * hidden).segments[0];
    head.embedding_projection = {{quant::sliced_columns(both, {0, hidden})}};
    head.hidden_projection = {{quant::sliced_columns(both, {hidden, hidden})}};
  }
  // Only the first of several heads is used.
  tensors.skip_all_under(own.root);
  return head;
}

}  // namespace

LayerWeights find_layer(const ModelSpec& spec, const TensorNames& names, int index,
                        TensorFinder& tensors) {
  const std::string layer = names.layer(index);
  const LayerSpec& own = spec.layers[index];
  const AttentionSpec& attention = own.attention;
  const Wiring& wiring = own.wiring;
  const auto norm_if = [&](bool exists, const std::string& name, int size) {
    return exists ? std::optional(find_norm(spec, names, layer + name, size, tensors))
                  : std::nullopt;
  };

  const bool has_qk_norm = attention.qk_norm && !own.delta_net;
  const bool has_index = attention.index.size > 0 && !own.delta_net;

  LayerWeights weights{.attention_norm = find_norm(spec, names, norm_before(spec, names, index),
                                                   spec.residual_width(), tensors)};
  for (const Projection& projection : projections_of(spec, index))
    weights.projections[projection.part] = find_projection(spec, names, projection, tensors);
  weights.query_norm = norm_if(has_qk_norm, names.query_norm, attention.heads.size);
  weights.key_norm =
      norm_if(has_qk_norm && !attention.borrows_kv, names.key_norm, attention.heads.size);
  weights.attention_output_norm =
      norm_if(wiring.output_norms, names.attention_output_norm, spec.hidden);
  weights.mlp_norm = norm_if(!wiring.shared_norm, names.mlp_norm, spec.residual_width());
  weights.mlp_output_norm = norm_if(wiring.output_norms, names.mlp_output_norm, spec.hidden);
  weights.layer_input_norm =
      norm_if(spec.layer_input_width > 0, names.layer_input_norm, spec.hidden);
  if (attention.sinks)
    weights.sinks = tensors.vector(layer + names.sinks_tensor, attention.heads.queries);
  if (wiring.layer_scale) weights.scale = tensors.vector(layer + names.layer_scale_tensor, 1)[0];
  weights.index_query_norm =
      norm_if(has_index, "self_attn.indexer.q_layernorm", attention.index.size);
  weights.index_key_norm =
      norm_if(has_index, "self_attn.indexer.k_layernorm", attention.index.size);
  if (own.delta_net)
    weights.delta_net = find_delta_net(*own.delta_net, names.delta_net, layer, tensors);
  if (own.ngrams) weights.ngrams = find_ngrams(spec, names, *own.ngrams, layer + "ple.", tensors);
  find_experts(spec, names, index, tensors, weights);
  // Some checkpoints keep the unused weights of a layer that borrows its keys and values.
  for (const std::string& module : {names.key, names.value, names.key_norm}) {
    if (attention.borrows_kv) tensors.skip_all_under(layer + module + ".");
  }
  return weights;
}

ModelWeights find_weights(const ModelSpec& spec, const TensorNames& names, TensorFinder& tensors) {
  std::string embedding = names.root + names.embedding;
  // Of two tied tensors, safetensors' own writer keeps the first by name.
  if (spec.tied_embeddings && !tensors.has(embedding + ".weight") &&
      tensors.has(names.head + ".weight"))
    embedding = names.head;
  ModelWeights weights{.embedding = {{tensors.table(embedding, spec.vocabulary, spec.hidden)}}};
  if (spec.embedding_norm)
    weights.embedding_norm =
        find_norm(spec, names, names.root + names.embedding_norm, spec.hidden, tensors);
  find_position_tables(spec, names, tensors, weights);
  for (int index = 0; index < spec.layer_count(); ++index)
    weights.layers.push_back(find_layer(spec, names, index, tensors));
  for (int index = 0; index < spec.draft_layers; ++index)
    tensors.skip_all_under(names.layer(spec.layer_count() + index));
  if (spec.layer_input_width > 0) weights.layer_inputs = find_layer_inputs(spec, names, tensors);
  weights.final_norm = find_norm(spec, names, norm_before(spec, names, spec.layer_count()),
                                 spec.residual_width(), tensors);
  weights.final_gates = find_final_gates(spec, names.root, tensors);
  if (spec.draft_layer) weights.draft_head = find_draft_head(spec, names, tensors);
  if (spec.pooling) {
    weights.pooling_head = find_pooling_head(spec, *spec.pooling, names, tensors);
  } else if (spec.tied_embeddings) {
    tensors.skip(names.head + ".weight");
  } else {
    weights.head = tensors.linear(names.head, spec.vocabulary, spec.hidden);
    if (spec.norm_head) weights.head = with_unit_rows(*weights.head);
  }
  // The spec has read these.
  for (const std::string_view name : {kRopeDivisorsName, kShortDivisorsName, kLongDivisorsName})
    tensors.skip(std::string(name));
  return weights;
}

}  // namespace chaski::model
