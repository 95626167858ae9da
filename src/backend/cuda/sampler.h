#pragma once

#include "backend/cuda/step_state.h"

namespace chaski::backend::cuda {

class CudaSampler final : public Sampler {
 public:
  /// Logits are made and used `logit_rows` at a time. `state` must outlive this.
  CudaSampler(Gpu& gpu, StepState& state, const Workload& workload, int logit_rows);

  void sample(View in, const Matrix& head, const LogitParams& params) override;
  StepResult take_result() override { return state_.transfers.take(); }

 private:
  void make_logits(int rows, const Rows& in, const DeviceMatrix& head, const LogitParams& params);

  StepState& state_;
  int logit_rows_;
  DeviceRows logits_, scratch_;
  std::optional<DeviceRows> own_logits_, gathered_logits_;  ///< with several ranks
};

}  // namespace chaski::backend::cuda
