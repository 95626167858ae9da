#include "backend/cpu/kernels/vectors/neon.h"

// The kernels are written over the layer above.
#include "backend/cpu/kernels/kernel_table.h"

namespace chaski::backend::cpu {
namespace {

template <bool Centres>
struct Dot : SignedDot<Centres> {
  CHASKI_INLINE static Ints add(Ints sum, int8x16_t weights, Ints inputs) {
    return vdotq_s32(sum, weights, as<int8x16_t>(inputs));
  }
};

}  // namespace

extern const Kernels kNeonDotprodKernels = kernel_table<Dot<false>, Dot<true>>("neon-dotprod");

}  // namespace chaski::backend::cpu
