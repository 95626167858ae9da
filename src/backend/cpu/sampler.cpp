#include "backend/cpu/sampler.h"

#include <algorithm>
#include <cmath>

namespace chaski::backend::cpu {

CpuSampler::CpuSampler(StepState& state, int vocabulary)
    : state_(state),
      logits_(kLogitRows, vocabulary),
      samplers_(state.pool.size(), RowSampler(state.kernels, vocabulary)) {}

std::size_t CpuSampler::bytes_for(int threads, int vocabulary, int logit_rows) {
  return FloatRows::bytes_for(logit_rows, vocabulary) + threads * RowSampler::bytes_for(vocabulary);
}

void CpuSampler::sample(View in, const Matrix& head, const LogitParams& params) {
  const Step& step = *state_.step;
  std::optional<RankExchange>& exchange = state_.exchange;
  StepResult& result = results_.emplace_back(in.rows);
  for (int first = 0; first < in.rows; first += kLogitRows) {
    const int count = std::min(kLogitRows, in.rows - first);
    state_.matmuls.multiply({rows_of(in), first, count}, static_cast<const PackedMatrix&>(head),
                            MatmulDispatcher::Write::Replace,
                            exchange ? exchange->own_logits() : logits_);
    if (exchange) exchange->join_logits(count, logits_);
    state_.pool.for_each(count, [&](int row, int thread) {
      float* logits = logits_.row(row);
      if (params.changes_logits())
        state_.kernels.scale_and_cap(logits, logits_.columns(), params.scale, params.softcap);
      result[first + row] = samplers_[thread].run(step, step.outputs[first + row], logits);
    });
  }
  state_.last_tokens.clear();
  for (const OutputResult& output : result) state_.last_tokens.push_back(output.score.token);
  if (exchange) exchange->agree_on(state_.last_tokens);
}

void CpuSampler::keep_vectors(View rows) {
  const FloatRows& vectors = rows_of(rows);
  for (int row = 0; OutputResult & result : results_.emplace_back(rows.rows)) {
    result.vector.assign(vectors.row(row), vectors.row(row) + vectors.columns());
    result.failed = !std::ranges::all_of(result.vector, [](float x) { return std::isfinite(x); });
    ++row;
  }
}

StepResult CpuSampler::take_result() {
  StepResult result = std::move(results_.front());
  results_.pop_front();
  return result;
}

}  // namespace chaski::backend::cpu
