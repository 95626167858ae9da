#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"

namespace chaski::decoder {

/// A model's weights on a device, and the forward pass over them.
class Decoder {
 public:
  /// Loads the weights. `device` has reserved its memory, and must outlive this.
  Decoder(const model::Model& model, backend::Backend& device);

  /// Starts the step. Its result is the device's to give.
  void run(const backend::Step& step);

 private:
  using Matrix = std::unique_ptr<backend::Matrix>;
  using Norm = std::unique_ptr<backend::NormWeights>;
  using Activations = std::unique_ptr<backend::Activations>;

  struct Layer {
    Norm attention_norm;
    Matrix qkv, attention_output;
    Norm mlp_norm;
    Matrix gate, up, down;
  };

  backend::Backend& device_;
  Matrix embedding_;
  std::vector<Layer> layers_;
  Norm final_norm_;
  Matrix head_;  ///< null when the embedding serves

  Activations hidden_, normed_;  // [row][hidden]
  Activations qkv_;              // [row][(heads + 2 × kv_heads) × head_size]
  Activations attended_;         // [row][heads × head_size]
  Activations expanded_;         // [row][feed_forward]
};

}  // namespace chaski::decoder
