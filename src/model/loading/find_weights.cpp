#include "model/loading/find_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/config/gguf_form.h"
#include "model/linear.h"
#include "model/loading/stored_segments.h"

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
  const auto& [attention, mlp, wiring] = spec.layers[index];
  const auto norm_if = [&](bool exists, const std::string& name, int size) {
    return exists ? std::optional(find_norm(spec, names, layer + name, size, tensors))
                  : std::nullopt;
  };

  LayerWeights weights{.attention_norm = *norm_if(true, names.attention_norm, spec.hidden)};
  for (const Projection& projection : projections_of(spec, index))
    weights.projections[projection.part] = find_projection(spec, names, projection, tensors);
  weights.query_norm = norm_if(attention.qk_norm, names.query_norm, attention.heads.size);
  weights.key_norm = norm_if(attention.qk_norm, names.key_norm, attention.heads.size);
  weights.attention_output_norm =
      norm_if(wiring.output_norms, names.attention_output_norm, spec.hidden);
  weights.mlp_norm = norm_if(!wiring.shared_norm, names.mlp_norm, spec.hidden);
  weights.mlp_output_norm = norm_if(wiring.output_norms, names.mlp_output_norm, spec.hidden);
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
  for (int index = 0; index < spec.layer_count(); ++index)
    weights.layers.push_back(find_layer(spec, names, index, tensors));
  weights.final_norm = find_norm(spec, names, names.root + names.final_norm, spec.hidden, tensors);
  if (spec.tied_embeddings) {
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
