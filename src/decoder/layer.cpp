#include "decoder/layer.h"

namespace chaski::decoder {

using backend::Role;
using model::Adapted;

Buffers::Buffers(const model::ModelSpec& spec, backend::Backend& device, bool takes_adapters)
    : hidden(device.allocate(spec.hidden, Role::Residual)),
      normed(device.allocate(spec.hidden, Role::Operand)),
      qkv(device.allocate(spec.qkv_width(), Role::Operand)),
      attended(device.allocate(spec.query_width(), Role::Operand)),
      expanded(device.allocate(spec.feed_forward, Role::Operand)),
      term(spec.ranks > 1 ? device.allocate(spec.hidden, Role::Operand) : nullptr),
      gates(takes_adapters && spec.is_gated() ? device.allocate(spec.feed_forward, Role::Operand)
                                              : nullptr) {}

Norm load_norm(const std::optional<ops::NormWeights>& norm, backend::Backend& device) {
  return norm ? device.load(*norm) : nullptr;
}

Layer::Layer(const model::ModelSpec& spec, const model::LayerWeights& weights, int index,
             backend::Backend& device, Progress& progress)
    : device_(device),
      index_(index),
      is_parallel_(spec.parallel_block),
      attention_norm_(device.load(weights.attention_norm)),
      query_norm_(load_norm(weights.query_norm, device)),
      key_norm_(load_norm(weights.key_norm, device)),
      attention_output_norm_(load_norm(weights.attention_output_norm, device)),
      mlp_norm_(device.load(weights.mlp_norm.value_or(weights.attention_norm))),
      mlp_output_norm_(load_norm(weights.mlp_output_norm, device)),
      qkv_(device.load(weights.qkv, progress)),
      attention_output_(device.load(weights.attention_output, progress)),
      gate_(weights.gate ? device.load(*weights.gate, progress) : nullptr),
      up_(device.load(weights.up, progress)),
      down_(device.load(weights.down, progress)) {}

void Layer::run(Buffers& buffers, bool is_last, const Tap& tap) const {
  auto& [hidden, normed, qkv, attended, expanded, term, gates, is_adapted] = buffers;
  device_.prepare_for(*qkv_);
  device_.norm(*hidden, *attention_norm_, *normed);
  if (tap) tap(Matmul::Qkv, *normed);
  device_.linear(*normed, *qkv_, *qkv);
  adapt(*normed, Adapted::Qkv, *qkv, buffers);
  if (query_norm_) device_.norm_heads(*query_norm_, *key_norm_, *qkv);
  device_.rope_and_cache(index_, *qkv);
  device_.prepare_for(*attention_output_);
  device_.attend(index_, *qkv, *attended);
  if (is_last) device_.keep_output_rows(*hidden, *attended);
  if (tap) tap(Matmul::AttentionOutput, *attended);

  if (is_parallel_) device_.norm(*hidden, *mlp_norm_, *normed);
  add_branch(*attended, attention_output_, Adapted::AttentionOutput, attention_output_norm_,
             buffers);
  if (!is_parallel_) {
    device_.prepare_for(*up_);
    device_.norm(*hidden, *mlp_norm_, *normed);
  }

  if (tap) tap(Matmul::Up, *normed);
  expand(buffers);
  if (tap) tap(Matmul::Down, *expanded);
  add_branch(*expanded, down_, Adapted::Down, mlp_output_norm_, buffers);
}

void Layer::adapt(const backend::Activations& in, Adapted matmul, backend::Activations& out,
                  const Buffers& buffers) const {
  if (buffers.is_adapted) device_.add_low_rank(in, index_, matmul, out);
}

void Layer::expand(Buffers& buffers) const {
  const backend::Activations& in = *buffers.normed;
  if (!buffers.is_adapted) {
    device_.prepare_for(*down_);
    return device_.activated_linear(in, gate_.get(), *up_, *buffers.expanded);
  }
  // Adapters come before the activation, so it cannot be fused with the matmuls.
  if (gate_) {
    device_.linear(in, *gate_, *buffers.gates);
    adapt(in, Adapted::Gate, *buffers.gates, buffers);
  }
  device_.linear(in, *up_, *buffers.expanded);
  adapt(in, Adapted::Up, *buffers.expanded, buffers);
  device_.prepare_for(*down_);
  device_.activate(buffers.gates.get(), *buffers.expanded);
}

void Layer::add_branch(const backend::Activations& in, const Matrix& weights, Adapted matmul,
                       const Norm& norm, Buffers& buffers) const {
  if (!norm && !buffers.term) {
    device_.add_linear(in, *weights, *buffers.hidden);
    return adapt(in, matmul, *buffers.hidden, buffers);
  }
  backend::Activations& branch = *(buffers.term ? buffers.term : buffers.normed);
  device_.linear(in, *weights, branch);
  adapt(in, matmul, branch, buffers);
  if (buffers.term) device_.sum_over_ranks(branch);
  norm ? device_.add_norm(branch, *norm, *buffers.hidden) : device_.add(branch, *buffers.hidden);
}

}  // namespace chaski::decoder
