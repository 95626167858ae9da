#pragma once

#include <map>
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

  /// The Hessian of each projection's input, when the samples meet this layer next.
  std::map<model::Part, Hessian> measure(const model::LayerWeights& weights, int index,
                                         Algebra& algebra);
  void pass_through(const model::LayerWeights& weights, int index);

 private:
  decoder::Layer load(const model::LayerWeights& weights, int index);
  decoder::Pass begin();
  backend::View hidden() const { return {&workspace_->hidden(), sample_length()}; }
  void run(const decoder::Layer& layer, const std::vector<float>& sample, decoder::Tap tap);

  const model::ModelSpec& spec_;
  std::unique_ptr<backend::Device> device_;
  std::optional<decoder::Workspace> workspace_;
  backend::Step step_;
  std::vector<std::vector<float>> samples_;  ///< each [token][hidden]
};

}  // namespace chaski::convert
