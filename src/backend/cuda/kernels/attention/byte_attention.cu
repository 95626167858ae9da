#include "backend/cuda/kernels/attention/attention_kernel.h"

namespace chaski::backend::cuda {

void attend_to_bytes(Queue& queue, const Attend& attend) {
  if (attend.queries.type == FloatType::F16) return launch_as<Half, true>(queue, attend);
  launch_as<BFloat16, true>(queue, attend);
}

}  // namespace chaski::backend::cuda
