#include "backend/cpu/kernels/vectors/avx2.h"

// The kernels are written over the layer above.
#include "backend/cpu/kernels/dot_pairs.h"
#include "backend/cpu/kernels/kernel_table.h"

namespace chaski::backend::cpu {

extern const Kernels kAvx2Kernels = kernel_table<NarrowDot, WideDot, Int16Dot>("avx2");

}  // namespace chaski::backend::cpu
