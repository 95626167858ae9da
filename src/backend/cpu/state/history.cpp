#include "backend/cpu/state/history.h"

#include <algorithm>

namespace chaski::backend::cpu {

CpuHistory::CpuHistory(const ops::HistoryShape& shape, const StepLimits& limits)
    : shape_(shape),
      kept_rows_(shape.kept_rows(limits.draft_tokens)),
      pages_(sizeof(float) * shape.floats(limits.draft_tokens) * limits.states,
             Pages::Size::Small) {}

const float* CpuHistory::row_at(const Rows& rows, int position) const {
  const Step::Chunk& chunk = rows.chunk;
  if (position < 0) return nullptr;
  if (position < chunk.position) return kept_row(chunk.state.source, position);
  return rows.buffer.row(chunk.first_row + position - chunk.position) + rows.first_column;
}

void CpuHistory::keep(const Step& step, const Rows& rows, quant::Range columns) {
  const auto write = [&](int slot, int first, int end) {
    for (int position = std::max(first, 0); position < end; ++position) {
      std::copy_n(row_at(rows, position) + columns.first, columns.count,
                  kept_row(slot, position) + columns.first);
    }
  };
  const Step::Chunk& chunk = rows.chunk;
  for (const auto& [position, slot] : step.snapshots_of(chunk))
    write(slot, position - shape_.depth, position);
  const Step::StateUse& use = chunk.state;
  const int end = chunk.position + chunk.rows, first_needed = end - use.drafted - shape_.depth;
  write(use.slot, use.slot == use.source ? std::max(first_needed, chunk.position) : first_needed,
        end);
}

float* CpuHistory::kept_row(int slot, int position) const {
  const std::size_t row = std::size_t{1} * slot * kept_rows_ + position % kept_rows_;
  return pages_.data<float>() + row * shape_.columns;
}

}  // namespace chaski::backend::cpu
