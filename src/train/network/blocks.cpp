#include "train/network/blocks.h"

#include <cmath>

#include "model/linear.h"
#include "train/operations/delta_net.h"
#include "train/operations/elementwise.h"

namespace chaski::train {
namespace {

using model::Part;

Tensor normed_if(const std::optional<Norm>& norm, Tape& tape, const Tensor& in) {
  return norm ? norm->forward(tape, in) : in;
}

/// A rounding in a router could choose another expert.
Linear exact_linear(WeightStore& store, const ops::LinearWeights& weights) {
  const FrozenMatrix* matrix = store.frozen(weights, Precision::Exact);
  return {matrix->outputs(), matrix};
}

}  // namespace

AttentionBlock::AttentionBlock(const LayerSource& layer, const Rope& rope)
    : spec_(layer.spec().attention),
      params_{spec_.heads, spec_.window, spec_.score_scale(), spec_.softcap, layer.weights.sinks},
      rope_(rope),
      qkv_(layer.store.projection(layer.index, {Part::Qkv})),
      output_(layer.store.projection(layer.index, {Part::AttentionOutput})),
      query_norm_(layer.norm(layer.names().query_norm, layer.weights.query_norm)),
      key_norm_(layer.norm(layer.names().key_norm, layer.weights.key_norm)) {
  if (spec_.value_norm) value_norm_ = Norm{spec_.heads.size, layer.store.spec().norm_epsilon, 1};
}

Tensor AttentionBlock::forward(Tape& tape, const Pass& pass, const Tensor& x,
                               KeysAndValues& kv) const {
  const ops::Heads heads = spec_.heads;
  const int query_width = heads.query_width(), kv_width = heads.kv_width();
  const Tensor qkv = qkv_.forward(tape, pass, x);
  const Tensor queries = rope_.forward(
      tape, pass, normed_if(query_norm_, tape, qkv.some_columns(0, query_width)), heads.size, true);
  if (!spec_.borrows_kv) {
    const Tensor keys = normed_if(key_norm_, tape, qkv.some_columns(query_width, kv_width));
    kv.keys = rope_.forward(tape, pass, keys, heads.size, false);
    kv.values = normed_if(value_norm_, tape, qkv.some_columns(query_width + kv_width, kv_width));
  }
  Tensor attended =
      attend(tape, pass, params_, rope_.positions().slopes, queries, kv.keys, kv.values);
  if (spec_.output_gate)
    attended = gate(tape, {ops::Activation::Sigmoid},
                    qkv.some_columns(heads.qkv_width(), query_width), &attended);
  return output_.forward(tape, pass, attended);
}

DeltaNetBlock::DeltaNetBlock(const LayerSource& layer, const ops::DeltaNetShape& shape,
                             const ops::DeltaNetWeights& weights)
    : shape_(shape),
      weights_(weights),
      input_(layer.store.projection(layer.index, {Part::Qkv})),
      output_(layer.store.projection(layer.index, {Part::AttentionOutput})),
      norm_(layer.store.frozen_norm(weights.norm)) {
  for (int tap = 0; tap < shape.taps; ++tap) {
    for (int channel = 0; channel < shape.convolved_width(); ++channel)
      taps_.push_back(weights.convolution[channel * shape.taps + tap]);
  }
}

Tensor DeltaNetBlock::forward(Tape& tape, const Pass& pass, const Tensor& x) const {
  const int keys = shape_.key_width(), values = shape_.value_width();
  const int convolved_width = shape_.convolved_width();
  const Tensor projected = input_.forward(tape, pass, x);  // [row][q, k, v, gate, β, α]
  const Tensor qkv =
      gate(tape, {ops::Activation::Silu},
           convolve(tape, pass, taps_, projected.some_columns(0, convolved_width)), nullptr);
  // These RMS norms give a key the length 1, and a query 1 / √(key size).
  const auto size = static_cast<float>(shape_.key_size);
  const Norm query_norm{shape_.key_size, 1e-6F / size, 1 / size};
  const Norm key_norm{shape_.key_size, 1e-6F / size, 1 / std::sqrt(size)};
  const Tensor recalled = delta_rule(
      tape, pass, shape_, weights_,
      {query_norm.forward(tape, qkv.some_columns(0, keys)),
       key_norm.forward(tape, qkv.some_columns(keys, keys)), qkv.some_columns(2 * keys, values),
       projected.some_columns(convolved_width + values, 2 * shape_.value_heads)});
  const Tensor normed = norm_.forward(tape, recalled);
  return output_.forward(
      tape, pass,
      gate(tape, {shape_.gate}, projected.some_columns(convolved_width, values), &normed));
}

MlpBlock::MlpBlock(const LayerSource& layer)
    : spec_(layer.spec().mlp),
      expand_(layer.store.projection(layer.index, {Part::Gate, Part::Up})),
      down_(layer.store.projection(layer.index, {Part::Down})) {}

Tensor MlpBlock::forward(Tape& tape, const Pass& pass, const Tensor& x) const {
  const Tensor expanded = expand_.forward(tape, pass, x);  // [row][gate, up], or [row][up]
  const Tensor ups = expanded.some_columns(expanded.columns() - spec_.width, spec_.width);
  return down_.forward(tape, pass,
                       gate(tape, {spec_.activation}, expanded.some_columns(0, spec_.width),
                            spec_.gated ? &ups : nullptr));
}

ExpertsBlock::ExpertsBlock(const LayerSource& layer, const model::ExpertsSpec& spec)
    : router_(exact_linear(layer.store, layer.weights.router.logits)),
      experts_{spec.routing, spec.gating, {layer.weights.router, spec.routing}} {
  WeightStore& store = layer.store;
  for (const ops::ExpertWeights& expert : layer.weights.experts) {
    experts_.experts.push_back(
        {store.frozen(model::stack({expert.gate, expert.up}), Precision::MayRound),
         store.frozen(expert.down, Precision::MayRound)});
  }
  if (layer.spec().mlp.width > 0) shared_.emplace(layer);
  if (const auto& weights = layer.weights.router.shared_gate)
    shared_gate_ = exact_linear(store, *weights);
  if (std::optional<model::ExpertNorms> own = layer.weights.expert_norms) {
    for (float& scale : own->router.scale)
      scale /= std::sqrt(static_cast<float>(store.spec().hidden));
    norms_ = {store.frozen_norm(own->router), store.frozen_norm(own->input),
              store.frozen_norm(own->output), store.frozen_norm(own->shared_output)};
  }
}

Tensor ExpertsBlock::forward(Tape& tape, const Pass& pass, const Tensor& x,
                             const Tensor& hidden) const {
  const Tensor logits =
      router_.forward(tape, pass, norms_ ? norms_->router.forward(tape, hidden) : x);
  Tensor mixed = experts_.forward(tape, norms_ ? norms_->input.forward(tape, hidden) : x, logits);
  if (!shared_) return mixed;
  Tensor shared = shared_->forward(tape, pass, x);
  if (shared_gate_) shared = gate_rows(tape, shared, shared_gate_->forward(tape, pass, x));
  if (norms_) {
    shared = norms_->shared_output.forward(tape, shared);
    mixed = norms_->output.forward(tape, mixed);
  }
  return add(tape, shared, mixed);
}

}  // namespace chaski::train
