#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/layout.h"

// The inner loops of matmuls with many rows, as training and embedding have. They write exactly the
// values that they are asked for, but read rows in whole vectors, so up to 15 floats after a row's
// end must be readable.
namespace chaski::backend::cpu {

/// A panel is the part of a matmul's second factor that stays in the cache while rows pass over it.
inline constexpr int kPanelDepth = 2 * kSpanColumns;
inline constexpr int kPanelColumns = kBandRows;

// Both factors of a matmul in int16 are rounded in runs of kPanelDepth values. A run is scaled to a
// length just under 2^14, so that no dot product of two runs overflows 32 bits.

struct alignas(16) RoundedRun {
  std::int32_t pairs[kPanelDepth / 2];
  float scale;
  std::int32_t own_product;  ///< for the kernel's own use
};

/// A run for each column, in the kernel's own order.
struct alignas(64) RoundedPanel {
  std::int32_t pairs[kPanelDepth / 2 * kPanelColumns];
  float scales[kPanelColumns];
  std::int32_t own_products[kPanelColumns];
};

/// c = a × b, or c += a × b, for at most one panel.
struct RoundedMatmul {
  const RoundedRun* a;  ///< [row]
  const RoundedPanel* b;
  float* c;
  std::size_t c_stride;
  int rows, depth, columns;
  bool adds;
};

struct PanelKernels {
  void (*transpose)(const float* in, std::size_t in_stride, int rows, int columns, float* out,
                    std::size_t out_stride);

  // These are null on a path that does not multiply int16.
  void (*round_run)(const float* values, int depth, RoundedRun& out) = nullptr;
  /// `values` is [depth][column].
  void (*round_panel)(const float* values, std::size_t stride, int depth, int columns,
                      RoundedPanel& out) = nullptr;
  void (*multiply_rounded)(const RoundedMatmul& matmul) = nullptr;
};

}  // namespace chaski::backend::cpu
