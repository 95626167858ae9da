#include "backend/cuda/nvidia/blas.h"

#include <string>
#include <vector>

#include "chaski/error.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kMostAlgorithms = 8;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(std::string("cuBLASLt failed: ") + cublasLtGetStatusString(status));
}

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

/// cuBLAS stores by columns, so it sees `rows` transposed.
Owned<cublasLtMatrixLayout_t> layout_of(const Rows& rows, int count) {
  const cudaDataType type = rows.type == FloatType::F32   ? CUDA_R_32F
                            : rows.type == FloatType::F16 ? CUDA_R_16F
                                                          : CUDA_R_16BF;
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, type, rows.stride, count, rows.stride));
  return {layout, cublasLtMatrixLayoutDestroy};
}

Owned<cublasLtMatmulDesc_t> first_factor_transposed() {
  cublasLtMatmulDesc_t created = nullptr;
  check(cublasLtMatmulDescCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  Owned<cublasLtMatmulDesc_t> operation(created, cublasLtMatmulDescDestroy);
  const cublasOperation_t transpose = CUBLAS_OP_T;
  check(cublasLtMatmulDescSetAttribute(created, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                       sizeof transpose));
  return operation;
}

Owned<cublasLtMatmulPreference_t> preferences() {
  cublasLtMatmulPreference_t created = nullptr;
  check(cublasLtMatmulPreferenceCreate(&created));
  Owned<cublasLtMatmulPreference_t> preference(created, cublasLtMatmulPreferenceDestroy);
  const std::uint64_t workspace = Blas::kWorkspaceBytes;
  check(cublasLtMatmulPreferenceSetAttribute(created, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &workspace, sizeof workspace));
  // The other ways to join a split sum round its parts to 16 bits, or add them in any order.
  const std::uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  check(cublasLtMatmulPreferenceSetAttribute(created, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                             &reduction, sizeof reduction));
  return preference;
}

}  // namespace

struct Blas::Plan {
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> weights, in, out;
  std::vector<cublasLtMatmulHeuristicResult_t> algorithms;
};

Blas::Blas(cudaStream_t stream, std::byte* workspace) : stream_(stream), workspace_(workspace) {
  check(cublasLtCreate(&handle_));
}

Blas::~Blas() {
  cublasLtDestroy(handle_);
}

int Blas::count_algorithms(const DenseProduct& product) {
  return static_cast<int>(plan_for(product).algorithms.size());
}

void Blas::multiply(const DenseProduct& product, int algorithm) {
  const Plan& plan = plan_for(product);
  const float scale = 1;
  const float kept = product.adds ? 1 : 0;
  check(cublasLtMatmul(handle_, plan.operation.get(), &scale, product.weights.data,
                       plan.weights.get(), product.in.data, plan.in.get(), &kept, product.out.data,
                       plan.out.get(), product.out.data, plan.out.get(),
                       &plan.algorithms.at(algorithm).algo, workspace_, kWorkspaceBytes, stream_));
}

const Blas::Plan& Blas::plan_for(const DenseProduct& product) {
  const auto& [rows, in, weights, out, adds] = product;
  std::unique_ptr<Plan>& plan = plans_[{rows, in.stride, out.stride, in.type, out.type}];
  if (plan) return *plan;
  Plan made{first_factor_transposed(), layout_of(weights, out.stride), layout_of(in, rows),
            layout_of(out, rows), std::vector<cublasLtMatmulHeuristicResult_t>(kMostAlgorithms)};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(
      handle_, made.operation.get(), made.weights.get(), made.in.get(), made.out.get(),
      made.out.get(), preferences().get(), kMostAlgorithms, made.algorithms.data(), &found));
  if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
  made.algorithms.resize(found);
  plan = std::make_unique<Plan>(std::move(made));
  return *plan;
}

}  // namespace chaski::backend::cuda
