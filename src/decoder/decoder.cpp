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
      layers_(load_layers(workspace_, weights, progress)),
      head_(workspace_, weights, embedding_, progress) {
  if (weights.layer_inputs) layer_inputs_.emplace(workspace_, *weights.layer_inputs, progress);
}

void Decoder::run(const backend::Step& step) {
  backend::Device& device = workspace_.device();
  backend::Buffer& hidden = workspace_.hidden();
  device.begin(step);
  Pass pass{device.operations(), step.rows(), false, !step.adapter_slots().empty()};
  embedding_.forward(pass, pass.view(hidden));
  if (layer_inputs_) layer_inputs_->forward(pass, pass.view(hidden));
  for (const Layer& layer : layers_) {
    layer.mix(pass, pass.view(hidden));
    // Once the last layer has cached its keys and values, only rows that make logits matter.
    if (&layer == &layers_.back()) {
      pass.ops.keep_output_rows(pass.view(hidden));
      pass.ops.keep_output_rows(layer.mixed(pass));
      if (layer_inputs_) pass.ops.keep_output_rows(layer_inputs_->rows(pass));
      pass.rows = static_cast<int>(step.outputs.size());
      pass.holds_outputs = true;
    }
    layer.finish(pass, pass.view(hidden));
  }
  head_.forward(pass, pass.view(hidden));
  device.end();
}

}  // namespace chaski::decoder
