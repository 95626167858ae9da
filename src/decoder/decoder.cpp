#include "decoder/decoder.h"

namespace chaski::decoder {
namespace {

std::vector<Layer> load_layers(Workspace& workspace, const model::ModelWeights& weights,
                               Progress& progress) {
  std::vector<Layer> layers;
  for (int index = 0; const model::LayerWeights& layer : weights.layers) {
    const auto scales =
        weights.cache_scales.empty() ? ops::CacheScales() : weights.cache_scales[index];
    layers.emplace_back(LayerSource{workspace, index++, layer, scales, progress});
  }
  return layers;
}

}  // namespace

Decoder::Decoder(const model::ModelSpec& spec, const model::ModelWeights& weights,
                 backend::Device& device, const Workspace::Settings& settings, Progress& progress)
    : workspace_(spec, device, settings),
      embedding_(workspace_, weights, progress),
      layers_(load_layers(workspace_, weights, progress)) {
  if (weights.layer_inputs) layer_inputs_.emplace(workspace_, *weights.layer_inputs, progress);
  if (spec.pooling) {
    pooling_head_.emplace(workspace_, *spec.pooling, weights, progress);
    return;
  }
  const Head& head = head_.emplace(workspace_, weights, embedding_, progress);
  if (weights.draft_head)
    draft_head_.emplace(workspace_, *weights.draft_head, embedding_, head, progress);
}

void Decoder::run(const backend::Step& step) {
  backend::Device& device = workspace_.device();
  device.begin(step);
  const Pass pass{device.operations(), step.rows(), false, !step.adapter_slots().empty()};
  if (step.is_draft && draft_head_) {
    draft_head_->guess(pass);
  } else {
    run_model(pass, static_cast<int>(step.outputs.size()));
  }
  device.end();
}

void Decoder::run_model(Pass pass, int outputs) const {
  backend::Buffer& hidden = workspace_.hidden();
  const auto drop_other_rows = [&] {
    pass.ops.keep_output_rows(pass.view(hidden));
    pass.rows = outputs;
    pass.holds_outputs = true;
  };
  const std::optional<model::PoolingSpec>& pooling = workspace_.spec().pooling;
  const bool needs_all_rows =
      draft_head_ || (pooling && pooling->mode == model::PoolingSpec::Mode::Mean);
  embedding_.forward(pass, pass.view(hidden));
  if (layer_inputs_) layer_inputs_->forward(pass, pass.view(hidden));
  for (const Layer& layer : layers_) {
    layer.mix(pass, pass.view(hidden));
    // Once the last layer has cached its keys and values, only the outputs' rows matter, unless
    // a draft head or a mean needs the others.
    if (&layer == &layers_.back() && !needs_all_rows) {
      pass.ops.keep_output_rows(layer.mixed(pass));
      if (layer_inputs_) pass.ops.keep_output_rows(layer_inputs_->rows(pass));
      if (backend::Buffer* gates = stream_gates_of(workspace_))
        pass.ops.keep_output_rows(pass.view(*gates));
      drop_other_rows();
    }
    layer.finish(pass, pass.view(hidden));
  }
  if (draft_head_) {
    draft_head_->follow(pass, pass.view(hidden));
    drop_other_rows();
  }
  if (head_) head_->forward(pass, pass.view(hidden));
  if (pooling_head_) pooling_head_->forward(pass, pass.view(hidden), outputs);
}

}  // namespace chaski::decoder
