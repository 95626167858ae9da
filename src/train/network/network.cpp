#include "train/network/network.h"

#include <cmath>
#include <numbers>

#include "train/operations/elementwise.h"
#include "train/operations/loss.h"

namespace chaski::train {

Network::Network(const model::Model& model, const model::TensorNames& names, const Method& method,
                 Workspace& workspace)
    : spec_(model.spec),
      workspace_(workspace),
      store_(model, names, method),
      embedding_(model.weights.head
                     ? store_.table(names.root + names.embedding, model.weights.embedding)
                     : store_.matrix(names.root + names.embedding, model.weights.embedding)),
      final_norm_(store_.norm(names.root + names.final_norm, model.weights.final_norm)),
      head_(model.weights.head ? store_.matrix(names.head, *model.weights.head) : embedding_) {
  const model::ModelWeights& weights = model.weights;
  if (weights.embedding_norm)
    embedding_norm_ = store_.norm(names.root + names.embedding_norm, *weights.embedding_norm);
  if (const auto& own = weights.layer_inputs) {
    layer_inputs_ = {store_.table(names.root + names.layer_input_table, own->table),
                     store_.matrix(names.root + names.layer_input_projection, own->projection),
                     store_.norm(names.root + names.layer_input_projection_norm, own->norm)};
  }
  for (int index = 0; index < spec_.layer_count(); ++index)
    layers_.emplace_back(LayerSource{store_, index, weights.layers[index]}, rope_of(index));
}

const Rope& Network::rope_of(int layer) {
  // Some kinds of RoPE depend on the context, and the one that counts is the server's.
  const ops::Positions positions = spec_.positions_of(layer, spec_.default_context());
  const auto found = std::ranges::find(ropes_, positions, &Rope::positions);
  return found != ropes_.end() ? *found : ropes_.emplace_back(workspace_, positions);
}

Tensor Network::embed(Tape& tape, const Pass& pass, SharedTensors& shared) const {
  Tensor hidden = scale(tape, embedding_.look_up(tape, pass.tokens), spec_.embedding_scale);
  if (embedding_norm_) hidden = embedding_norm_->forward(tape, hidden);
  if (!layer_inputs_) return hidden;
  // (norm(projection(hidden) / √hidden) + √width × table[token]) / √2
  const auto& [table, projection, norm] = *layer_inputs_;
  const Tensor normed = norm.forward(tape, scale(tape, projection.forward(tape, pass, hidden),
                                                 1 / std::sqrt(static_cast<float>(spec_.hidden))));
  const Tensor sum = add(tape, normed, table.look_up(tape, pass.tokens),
                         std::sqrt(static_cast<float>(spec_.layer_input_width)));
  shared.layer_inputs = scale(tape, sum, 1 / std::numbers::sqrt2_v<float>);
  return hidden;
}

std::vector<float> Network::run(Tape& tape, const Pass& pass, float weight, int kept_layers) const {
  SharedTensors shared;
  Tensor hidden = embed(tape, pass, shared);
  for (int left = spec_.layer_count(); const Layer& layer : layers_) {
    const auto forward = [&](Tape& own, const Tensor& input) {
      return layer.forward(own, pass, input, shared);
    };
    const bool is_kept = left-- <= kept_layers || layer.lends_kv();
    hidden = is_kept ? forward(tape, hidden) : recomputed(tape, hidden, forward);
  }
  hidden = final_norm_.forward(tape, hidden);

  Linear head = head_;
  Tensor unit_rows;
  if (spec_.norm_head && head.frozen == nullptr) {
    const Norm to_length_one{spec_.hidden, 1e-30F, 1 / std::sqrt(static_cast<float>(spec_.hidden))};
    unit_rows = to_length_one.forward_weights(tape, *head.modules[0].weight);
    head.modules[0].weight = &unit_rows;
  }
  std::vector<float> losses =
      cross_entropy(tape, pass, hidden, head, {spec_.logit_scale, spec_.logit_softcap}, weight);
  hidden = {};
  tape.backward();
  return losses;
}

std::vector<float> Network::evaluate(const Pass& pass) const {
  Tape tape(workspace_, false);
  return run(tape, pass, 0, spec_.layer_count());
}

std::vector<float> Network::train(const Pass& pass, float weight, int kept_layers) const {
  Tape tape(workspace_, true);
  return run(tape, pass, weight, kept_layers);
}

}  // namespace chaski::train
