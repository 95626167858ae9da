#pragma once

#include <optional>

#include "decoder/pass.h"
#include "decoder/workspace.h"
#include "model/weights.h"

namespace chaski::decoder {

/// One layer, as its blocks are loaded.
struct LayerSource {
  Workspace& workspace;
  int index;
  const model::LayerWeights& weights;
  ops::CacheScales cache_scales;
  Progress& progress;

  const model::LayerSpec& spec() const { return workspace.spec().layer(index); }
};

/// A projection on the device. Adapters, calibration's taps and FP8 inputs are handled here alone,
/// so that no block mentions them.
class Linear {
 public:
  Linear(const LayerSource& layer, model::Part part, backend::Buffer& input);
  /// One outside the layers, which adapters and calibration leave alone.
  Linear(const Workspace& workspace, const ops::LinearWeights& weights, backend::Buffer& input,
         Progress& progress);

  /// Where the operation before it writes its input.
  View input(const Pass& pass) const;

  /// out = in × weightsᵀ + bias
  void forward(const Pass& pass, View in, View out) const;
  /// residual += in × weightsᵀ + bias
  void add_to(const Pass& pass, View in, View residual) const;

 private:
  friend class ActivatedLinear;

  void tap(const Pass& pass, View in) const;
  void adapt(const Pass& pass, View in, View out) const;

  std::optional<model::Part> part_;
  int adapter_index_ = 0;
  backend::Buffer& input_;
  std::unique_ptr<backend::Matrix> matrix_;
};

/// The first half of an MLP: activation(gate(in)) × up(in), or activation(up(in)) with no gate.
class ActivatedLinear {
 public:
  ActivatedLinear(const LayerSource& layer, const model::MlpSpec& spec, backend::Buffer& input);

  View input(const Pass& pass) const { return up_.input(pass); }
  void forward(const Pass& pass, View in, View out) const;

 private:
  ops::Activation activation_;
  std::optional<Linear> gate_;
  Linear up_;
  backend::Buffer* gates_;  ///< for steps with adapters
};

}  // namespace chaski::decoder
