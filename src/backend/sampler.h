#pragma once

#include "backend/ops.h"
#include "backend/step.h"

namespace chaski::backend {

/// What follows the head's matmul.
struct LogitParams {
  float scale = 1;
  float softcap = 0;  ///< scaled logits become softcap × tanh(logit / softcap), unless it is 0

  bool changes_logits() const { return scale != 1 || softcap != 0; }
};

/// Turns the last hidden states into tokens and scores. Only those leave the device.
class Sampler {
 public:
  virtual ~Sampler() = default;

  /// Makes the logits, with those of the other ranks, and does what the step's outputs ask.
  virtual void sample(View in, const Matrix& head, const LogitParams& params) = 0;
  /// Makes the rows themselves the step's results. A device that lacks this refuses pooling heads.
  virtual void keep_vectors(View rows);
  /// Waits for the oldest step whose result has not been taken.
  virtual StepResult take_result() = 0;
};

}  // namespace chaski::backend
