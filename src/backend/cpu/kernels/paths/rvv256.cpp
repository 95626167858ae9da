#include "backend/cpu/kernels/vectors/rvv.h"

// The kernels are written over the layer above.
#include "backend/cpu/kernels/kernel_table.h"

namespace chaski::backend::cpu {

extern const Kernels kRvv256Kernels = kernel_table<NarrowDot, WideDot>("rvv256");

}  // namespace chaski::backend::cpu
