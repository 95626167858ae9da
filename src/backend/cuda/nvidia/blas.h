#pragma once

#include <map>
#include <memory>

#include <cublasLt.h>

#include "backend/cuda/matmul/matmul_args.h"

namespace chaski::backend::cuda {

/// Dense matmuls by cuBLASLt.
class Blas {
 public:
  static constexpr std::size_t kWorkspaceBytes = 32 << 20;  // what NVIDIA advises for Hopper

  Blas(cudaStream_t stream, std::byte* workspace);
  ~Blas();
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  int count_algorithms(const DenseMatmul& matmul);
  void multiply(const DenseMatmul& matmul, int algorithm);

 private:
  struct Plan;

  const Plan& plan_for(const DenseMatmul& matmul);

  cudaStream_t stream_;
  std::byte* workspace_;
  cublasLtHandle_t handle_ = nullptr;
  std::map<DenseMatmul::Kind, std::unique_ptr<Plan>> plans_;
};

}  // namespace chaski::backend::cuda
