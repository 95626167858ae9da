#include "backend/cpu/kernels/vectors/neon.h"

// The kernels are written over the layer above.
#include "backend/cpu/kernels/kernel_table.h"

namespace chaski::backend::cpu {
namespace {

/// Inputs are within ±127, so two matmuls fit in 16 bits.
template <bool Centres>
struct Dot : SignedDot<Centres> {
  static constexpr int kTokens = 4;
  static constexpr int kSums = 16;

  CHASKI_INLINE static Ints add(Ints sum, int8x16_t weights, Ints inputs) {
    const auto bytes = as<int8x16_t>(inputs);
    return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(weights), vget_low_s8(bytes)),
                                       vmull_high_s8(weights, bytes)));
  }
};

}  // namespace

extern const Kernels kNeonKernels = kernel_table<Dot<false>, Dot<true>>("neon");

}  // namespace chaski::backend::cpu
