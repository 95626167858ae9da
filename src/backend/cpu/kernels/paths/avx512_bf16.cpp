#include "backend/cpu/kernels/dot_vnni.h"

// The kernels are written over the layer above.
#include "backend/cpu/kernels/kernel_table.h"

namespace chaski::backend::cpu {
namespace {

struct BFloat16Dot {
  CHASKI_INLINE static Floats add(Floats sum, Ints weight_pairs, Ints input_pairs) {
    return _mm512_dpbf16_ps(sum, as<__m512bh>(weight_pairs), as<__m512bh>(input_pairs));
  }
};

}  // namespace

extern const Kernels kAvx512Bf16Kernels =
    kernel_table<VnniDot, VnniDot, VnniInt16Dot, BFloat16Dot>("avx512-bf16");

}  // namespace chaski::backend::cpu
