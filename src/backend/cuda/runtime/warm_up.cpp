#include "backend/cuda/runtime/warm_up.h"

#include "backend/cuda/runtime/step_records.h"

namespace chaski::backend::cuda {
namespace {

Step placeholder_decoding(int rows, int adapter, bool is_draft, const Workload& workload) {
  Step step = placeholder_prompt(rows, workload);
  step.is_draft = is_draft;
  step.chunks.clear();
  step.outputs.clear();
  for (int row = 0; row < rows; ++row) {
    step.chunks.push_back({.first_row = row, .rows = 1, .adapter = adapter});
    if (!workload.state.empty()) step.chunks.back().state.slot = row;
    step.outputs.push_back({.row = row});
  }
  return step;
}

}  // namespace

Step placeholder_prompt(int rows, const Workload& workload) {
  const int groups = workload.cache.groups();
  return {.tokens = std::vector<TokenId>(rows),
          .chunks = {{.rows = rows, .state = {workload.state.empty() ? Step::kNoState : 0}}},
          .blocks = std::vector<int>(std::size_t{1} * rows * groups),
          .outputs = {{.row = rows - 1}},
          .cache_groups = groups};
}

std::vector<Step> steps_to_rehearse(const Workload& workload, const StepLimits& limits) {
  std::vector<Step> steps = {placeholder_prompt(limits.rows, workload)};
  for (int rows = 1; rows <= std::min(limits.decode_rows, limits.rows);
       rows = bucket_of(rows) + 1) {
    steps.push_back(placeholder_decoding(rows, Step::kNoAdapter, false, workload));
    if (limits.adapters > 0) steps.push_back(placeholder_decoding(rows, 0, false, workload));
    if (workload.has_draft_head)
      steps.push_back(placeholder_decoding(rows, Step::kNoAdapter, true, workload));
  }
  return steps;
}

}  // namespace chaski::backend::cuda
