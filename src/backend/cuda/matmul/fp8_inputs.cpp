#include "backend/cuda/matmul/fp8_inputs.h"

namespace chaski::backend::cuda {

void Fp8Inputs::make_room(Gpu& gpu, int rows, int columns) {
  codes_.make_exact_room(gpu, std::size_t{1} * rows * padded(columns));
  if (scales_.make_exact_room(gpu, rows * sizeof(float))) ones_ = {gpu, std::vector(rows, 1.0F)};
  forget();
}

Fp8Rows Fp8Inputs::beside(const Rows& out, std::optional<float> scale) {
  if (!scale) {
    if (source_ == out.data) forget();
    return {};
  }
  source_ = out.data;
  scale_ = *scale;
  return {codes_.at(), scale_, scales_.at<float>()};
}

Fp8Rows Fp8Inputs::beside_parts_of(const DeviceRows& out, std::optional<float> scale) {
  if (scale == 0 || out.columns != out.rows.stride) scale.reset();
  return beside(out.rows, scale);
}

Fp8Rows Fp8Inputs::of(Launcher& launcher, int rows, const Rows& in, float scale) {
  const Fp8Rows copy{codes_.at(), scale, scales_.at<float>()};
  if (source_ != in.data || scale_ != scale) launcher.launch(RoundRows{rows, in, copy});
  forget();
  return copy;
}

}  // namespace chaski::backend::cuda
