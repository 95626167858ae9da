#include "decoder/decoder.h"

#include "model/footprint.h"

namespace chaski::decoder {

Decoder::Decoder(const model::Model& model, backend::Backend& device)
    : device_(device),
      hidden_(device.allocate(model.spec.hidden)),
      normed_(device.allocate(model.spec.hidden)),
      qkv_(device.allocate(model.spec.qkv_width())),
      attended_(device.allocate(model.spec.query_width())),
      expanded_(device.allocate(model.spec.feed_forward)) {
  const model::ModelWeights& weights = model.weights;
  Progress progress("loading", footprint_of(model.spec, weights, model.dtype).weight_bytes);
  const auto load = [&](const model::Linear& linear) { return device.load(linear, progress); };

  embedding_ = load(weights.embedding);
  for (const model::LayerWeights& layer : weights.layers) {
    layers_.push_back({device.load(layer.attention_norm), load(layer.qkv),
                       load(layer.attention_output), device.load(layer.mlp_norm), load(layer.gate),
                       load(layer.up), load(layer.down)});
  }
  final_norm_ = device.load(weights.final_norm);
  if (weights.head) head_ = load(*weights.head);
}

void Decoder::run(const backend::Step& step) {
  device_.begin(step);
  device_.embed(*embedding_, *hidden_);
  for (int index = 0; const Layer& layer : layers_) {
    device_.norm(*hidden_, *layer.attention_norm, *normed_);
    device_.linear(*normed_, *layer.qkv, *qkv_);
    device_.rope_and_cache(index, *qkv_);
    device_.attend(index, *qkv_, *attended_);
    // Once the last keys and values are cached, only the rows that make logits matter.
    if (++index == std::ssize(layers_)) device_.keep_output_rows(*hidden_, *attended_);
    device_.add_linear(*attended_, *layer.attention_output, *hidden_);

    device_.norm(*hidden_, *layer.mlp_norm, *normed_);
    device_.gated_linear(*normed_, *layer.gate, *layer.up, *expanded_);
    device_.add_linear(*expanded_, *layer.down, *hidden_);
  }
  device_.norm(*hidden_, *final_norm_, *normed_);
  device_.sample(*normed_, head_ ? *head_ : *embedding_);
  device_.end();
}

}  // namespace chaski::decoder
