#pragma once

#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/step.h"

namespace chaski::backend::cpu {

/// Turns a row of logits into a token and its score. Each thread has its own.
class RowSampler {
 public:
  RowSampler(const Kernels& kernels, int vocabulary)
      : kernels_(&kernels), vocabulary_(vocabulary) {}

  static std::size_t bytes_for(int vocabulary) { return 3 * sizeof(float) * vocabulary; }

  /// `logits` has room for whole bands, and is changed.
  OutputResult run(const Step& step, const Step::Output& output, float* logits);

 private:
  int padded_size() const;
  /// Negative if every token is ruled out.
  TokenId choose(const Step::Output& output, const float* logits, float peak);
  template <typename Measure>
  float cutoff(float floor, double goal, const Measure& measure);
  void score(const Step::Output& output, const float* logits, float peak, TokenScore& score);

  const Kernels* kernels_;
  int vocabulary_;
  std::vector<float> adjusted_;
  std::vector<float> weights_;
  std::vector<float> undecided_;
};

}  // namespace chaski::backend::cpu
