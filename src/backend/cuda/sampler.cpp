#include "backend/cuda/sampler.h"

#include <algorithm>

namespace chaski::backend::cuda {

CudaSampler::CudaSampler(Gpu& gpu, StepState& state, const Workload& workload, int logit_rows)
    : state_(state),
      logit_rows_(logit_rows),
      logits_(gpu, logit_rows, workload.vocabulary, FloatType::F32),
      scratch_(gpu, logit_rows, workload.vocabulary, FloatType::F32) {
  if (workload.ranks == 1) return;
  own_logits_.emplace(gpu, logit_rows, workload.own_tokens, FloatType::F32);
  gathered_logits_.emplace(gpu, logit_rows * workload.ranks, workload.own_tokens, FloatType::F32);
}

void CudaSampler::sample(View in, const Matrix& head, const LogitParams& params) {
  state_.has_sampled = true;
  Transfers& transfers = state_.transfers;
  const StepRecords& records = *state_.records;
  const std::vector<Step::Output>& outputs = state_.step->outputs;
  const int rows = bucket_of(in.rows);
  for (int first = 0; first < rows; first += logit_rows_) {
    const int count = std::min(logit_rows_, rows - first);
    make_logits(count, rows_of(in).from(first), static_cast<const DeviceMatrix&>(head), params);
    state_.launcher.launch(Sample{.rows = count,
                                  .vocabulary = logits_.columns,
                                  .tasks = transfers.record<SampleTask>(records.tasks) + first,
                                  .adjustments = transfers.record<Step::Adjustment>(records.tail),
                                  .masks = transfers.record<std::uint32_t>(records.tail),
                                  .logits = logits_.rows,
                                  .scratch = scratch_.rows,
                                  .results = transfers.results() + first,
                                  .tops = transfers.tops(),
                                  .last_tokens = state_.last_token_ids() + first});
    for (int row = 0; row < count && first + row < std::ssize(outputs); ++row) {
      if (outputs[first + row].keep_logits)
        transfers.keep_logits(first + row, logits_.rows.at(row), logits_.columns);
    }
  }
}

void CudaSampler::make_logits(int rows, const Rows& in, const DeviceMatrix& head,
                              const LogitParams& params) {
  Launcher& launcher = state_.launcher;
  state_.matmuls.multiply({rows, in, head, own_logits_ ? own_logits_->rows : logits_.rows});
  if (own_logits_) {
    launcher.launch(AllGather{rows, own_logits_->rows, gathered_logits_->rows});
    launcher.launch(JoinColumns{rows, gathered_logits_->rows, logits_.rows});
  }
  if (!params.changes_logits()) return;
  launcher.launch(Finish{.rows = rows,
                         .sums = logits_.rows,
                         .out = logits_.rows,
                         .factor = params.scale,
                         .softcap = params.softcap});
}

}  // namespace chaski::backend::cuda
