#pragma once

#include "backend/cuda/experts/device_experts.h"
#include "backend/cuda/runtime/launcher.h"

namespace chaski::backend::cuda {

/// Runs a layer's experts on a step's rows. The host never learns which experts were chosen, so
/// the same kernels serve every step of a size.
class GroupedMatmul {
 public:
  struct Call {
    int rows;              ///< padded
    const int* real_rows;  ///< on the device
    Rows in;
    Routes routes;
    const DeviceExperts& experts;
    ops::Gating gating;
    bool adds;
    Rows out;
  };

  GroupedMatmul(Gpu& gpu, Launcher& launcher, const ExpertSizes& sizes, FloatType type,
                int max_rows);

  static std::uint64_t bytes_for(const ExpertSizes& sizes, int max_rows);

  /// See Ops::mix_experts.
  void run(const Call& call);

  /// On the device. See Device::experts_read.
  const std::uint64_t* experts_read() const {
    return reinterpret_cast<const std::uint64_t*>(experts_read_.get());
  }

 private:
  void multiply(const SortPairs& sort, const Rows& in, const ExpertMatrix& weights, const Rows& out,
                const ExpertMatrix* gate = nullptr, Epilogue epilogue = {});

  Launcher& launcher_;
  FloatType type_;
  // By pair. The first also gets the results, and the second the down projection's ordered inputs.
  DeviceRows inputs_, gates_, activations_;
  Memory pairs_, places_, segments_, experts_read_;
};

}  // namespace chaski::backend::cuda
