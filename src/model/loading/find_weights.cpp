#include "model/loading/find_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "model/config/gguf_form.h"
#include "model/linear.h"

namespace chaski::model {
namespace {

std::array<ops::LinearWeights, 3> split_by_group(const ModelSpec& spec,
                                                 const ops::LinearWeights& fused) {
  const std::array rows = rows_by_group(spec);
  return {pick(fused, rows[0]), pick(fused, rows[1]), pick(fused, rows[2])};
}

std::array<ops::LinearWeights, 3> find_qkv(const ModelSpec& spec, const TensorNames& names,
                                           const std::string& layer, TensorFinder& tensors) {
  const auto find = [&](const std::string& name, int rows) {
    return tensors.linear(layer + name, rows, spec.hidden, spec.qkv_bias);
  };
  const int queries = spec.query_width();
  const int keys = spec.kv_width();
  if (names.qkv.empty())
    return {find(names.query, queries), find(names.key, keys), find(names.value, keys)};
  const ops::LinearWeights fused = find(names.qkv, spec.qkv_width());
  if (names.qkv_by_group) return split_by_group(spec, fused);
  return {slice(fused, 0, queries), slice(fused, queries, keys),
          slice(fused, queries + keys, keys)};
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

}  // namespace

LayerWeights find_layer(const ModelSpec& spec, const TensorNames& names, int index,
                        TensorFinder& tensors) {
  const std::string layer = names.layer(index);
  const auto norm_if = [&](bool exists, const std::string& name, int size) {
    return exists ? std::optional(tensors.norm(layer + name, size, spec.layer_norm)) : std::nullopt;
  };
  const auto widening = [&](const std::string& name, int rows) {
    return tensors.linear(layer + name, rows, spec.hidden, spec.mlp_bias);
  };

  LayerWeights weights{.attention_norm = *norm_if(true, names.attention_norm, spec.hidden)};
  auto [query, key, value] = find_qkv(spec, names, layer, tensors);
  if (names.rope_pairs) {
    query = pick(query, pairs_to_halves(spec, spec.query_width()));
    key = pick(key, pairs_to_halves(spec, spec.kv_width()));
  }
  weights.qkv = stack({query, key, value});
  weights.query_norm = norm_if(spec.head_norms, names.query_norm, spec.head_size);
  weights.key_norm = norm_if(spec.head_norms, names.key_norm, spec.head_size);
  weights.attention_output = tensors.linear(layer + names.attention_output, spec.hidden,
                                            spec.query_width(), spec.attention_output_bias);
  weights.attention_output_norm =
      norm_if(spec.branch_norms, names.attention_output_norm, spec.hidden);

  weights.mlp_norm = norm_if(!spec.shared_norm, names.mlp_norm, spec.hidden);
  if (names.gate_up.empty()) {
    if (spec.is_gated()) weights.gate = widening(names.gate, spec.feed_forward);
    weights.up = widening(names.up, spec.feed_forward);
  } else {
    const ops::LinearWeights fused = widening(names.gate_up, 2 * spec.feed_forward);
    weights.gate = slice(fused, 0, spec.feed_forward);
    weights.up = slice(fused, spec.feed_forward, spec.feed_forward);
  }
  weights.down = tensors.linear(layer + names.down, spec.hidden, spec.feed_forward, spec.mlp_bias);
  weights.mlp_output_norm = norm_if(spec.branch_norms, names.mlp_output_norm, spec.hidden);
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
        tensors.norm(names.root + names.embedding_norm, spec.hidden, spec.layer_norm);
  for (int index = 0; index < spec.layers; ++index)
    weights.layers.push_back(find_layer(spec, names, index, tensors));
  weights.final_norm = tensors.norm(names.root + names.final_norm, spec.hidden, spec.layer_norm);
  if (spec.tied_embeddings) {
    tensors.skip(names.head + ".weight");
  } else {
    weights.head = tensors.linear(names.head, spec.vocabulary, spec.hidden);
    if (spec.norm_head) weights.head = with_unit_rows(*weights.head);
  }
  tensors.skip(std::string(kRopeDivisorsName));
  return weights;
}

}  // namespace chaski::model
