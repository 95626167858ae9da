#pragma once

#include <vector>

#include "decoder/blocks/pooling_head.h"
#include "decoder/draft_head.h"

namespace chaski::decoder {

/// A model's weights on a device, and the forward pass over them.
class Decoder {
 public:
  /// Loads the weights. `device` has reserved its memory. It and `spec` must outlive this.
  Decoder(const model::ModelSpec& spec, const model::ModelWeights& weights, backend::Device& device,
          const Workspace::Settings& settings, Progress& progress);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  /// Starts the step. The device's sampler gives its result.
  void run(const backend::Step& step);

 private:
  void run_model(Pass pass, int outputs) const;

  Workspace workspace_;
  Embedding embedding_;
  std::vector<Layer> layers_;
  // A model has one of these two.
  std::optional<Head> head_;
  std::optional<PoolingHead> pooling_head_;
  std::optional<LayerInputs> layer_inputs_;
  std::optional<DraftHead> draft_head_;
};

}  // namespace chaski::decoder
