#pragma once

#include <deque>

#include "backend/cpu/row_sampler.h"
#include "backend/cpu/step_state.h"
#include "backend/sampler.h"

namespace chaski::backend::cpu {

class CpuSampler final : public Sampler {
 public:
  /// Logits are made and used so many rows at a time.
  static constexpr int kLogitRows = 64;

  /// `state` must outlive this.
  CpuSampler(StepState& state, int vocabulary);

  static std::size_t bytes_for(int threads, int vocabulary, int logit_rows);

  void sample(View in, const Matrix& head, const LogitParams& params) override;
  void keep_vectors(View rows) override;
  StepResult take_result() override;

 private:
  StepState& state_;
  FloatRows logits_;
  std::vector<RowSampler> samplers_;  ///< by thread
  std::deque<StepResult> results_;
};

}  // namespace chaski::backend::cpu
