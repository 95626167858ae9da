#pragma once

#include "backend/cpu/matmul/packed_matrix.h"
#include "train/compute/workspace.h"

namespace chaski::train {

/// One factor of a matmul: floats, or some bands of a packed matrix.
struct Factor {
  using Band = backend::cpu::PackedMatrix::Band;

  Factor(Rows rows) : floats(std::move(rows)) {}  // NOLINT(*-explicit-constructor): a mere view
  /// As [output][stored column]. All bands but the last are whole, and all have one order of
  /// columns. Only a second factor may be packed.
  explicit Factor(std::span<const Band> packed)
      : floats{.rows = packed.back().first_row + packed.back().rows - packed[0].first_row,
               .columns = packed[0].segment->stored_columns()},
        bands(packed) {}

  int rows() const { return is_transposed ? floats.columns : floats.rows; }
  int columns() const { return is_transposed ? floats.rows : floats.columns; }

  Rows floats;  ///< only the shape, if it is packed
  std::span<const Band> bands;
  bool is_transposed = false;
};

inline Factor transposed(Factor factor) {
  factor.is_transposed = !factor.is_transposed;
  return factor;
}

enum class Write { Replace, Add };
/// Rounding pays only for large factors.
enum class Precision { Exact, MayRound };

/// c = a × b, or c += a × b, on all threads.
void matmul(Workspace& workspace, const Factor& a, const Factor& b, const Rows& c, Write write,
            Precision precision);

/// The same on this thread, in float32. `b` is neither packed nor transposed.
void small_matmul(const backend::cpu::Kernels& kernels, const Factor& a, const Rows& b,
                  const Rows& c, Write write);

}  // namespace chaski::train
