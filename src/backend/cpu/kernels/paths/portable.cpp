#include "backend/cpu/kernels/vectors/portable.h"

// The kernels are written over the layer above.
#include "backend/cpu/kernels/kernel_table.h"

namespace chaski::backend::cpu {

extern const Kernels kPortableKernels = kernel_table<PortableDot, PortableDot>("portable");

}  // namespace chaski::backend::cpu
