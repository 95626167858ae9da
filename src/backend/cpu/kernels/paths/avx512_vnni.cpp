#include "backend/cpu/kernels/dot_vnni.h"

// The kernels are written over the layer above.
#include "backend/cpu/kernels/kernel_table.h"

namespace chaski::backend::cpu {

extern const Kernels kAvx512VnniKernels =
    kernel_table<VnniDot, VnniDot, VnniInt16Dot>("avx512-vnni");

}  // namespace chaski::backend::cpu
