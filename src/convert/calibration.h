#pragma once

#include <memory>
#include <vector>

#include "convert/gptq.h"
#include "convert/writers.h"
#include "decoder/layer.h"

namespace chaski::convert {

/// Takes samples of a text through a model, with one layer in memory at a time.
class Calibration {
 public:
  /// Refuses a text too short for one sample, and a conversion that would not fit in memory.
  explicit Calibration(const Conversion& conversion);

  int sample_length() const { return step_.rows(); }

  /// Of the inputs of each decoder::Matmul, when the samples meet this layer next.
  std::vector<Hessian> measure(const model::LayerWeights& weights, int index, Algebra& algebra);
  void pass_through(const model::LayerWeights& weights, int index);

 private:
  void run(const decoder::Layer& layer, const std::vector<float>& sample, const decoder::Tap& tap);

  const model::ModelSpec& spec_;
  std::unique_ptr<backend::Backend> device_;
  std::optional<decoder::Buffers> buffers_;
  backend::Step step_;
  std::vector<std::vector<float>> samples_;  ///< each [token][hidden]
};

}  // namespace chaski::convert
