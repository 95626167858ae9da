#pragma once

#include "backend/cpu/float_rows.h"
#include "backend/device.h"
#include "backend/step.h"
#include "quant/weight_rows.h"

namespace chaski::backend::cpu {

/// For each slot, a ring of a sequence's last rows. A row is some neighbouring columns of a buffer.
class CpuHistory final : public History {
 public:
  /// A chunk's own rows.
  struct Rows {
    const Step::Chunk& chunk;
    const FloatRows& buffer;
    int first_column = 0;
  };

  CpuHistory(const ops::HistoryShape& shape, const StepLimits& limits);

  int columns() const { return shape_.columns; }

  /// The row of a position of the chunk, or of one shortly before it. Null before the sequence.
  const float* row_at(const Rows& rows, int position) const;

  /// Writes these columns of the chunk's state and snapshots, once `row_at` is no longer needed
  /// for them.
  void keep(const Step& step, const Rows& rows, quant::Range columns);

 private:
  float* kept_row(int slot, int position) const;

  ops::HistoryShape shape_;
  int kept_rows_;
  Pages pages_;
};

}  // namespace chaski::backend::cpu
