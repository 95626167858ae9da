#include "backend/cuda/nvidia/blas.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "chaski/error.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kMaxAlgorithms = 8;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError(std::string("cuBLASLt failed: ") + cublasLtGetStatusString(status));
}

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType type_of(const Rows& rows, bool is_fp8 = false) {
  if (is_fp8) return CUDA_R_8F_E4M3;
  if (rows.type == FloatType::F32) return CUDA_R_32F;
  return rows.type == FloatType::F16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// cuBLAS stores by columns, so it sees rows transposed.
Owned<cublasLtMatrixLayout_t> matrix_of(cudaDataType type, int rows, int columns, int stride) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, type, columns, rows, stride));
  return {layout, cublasLtMatrixLayoutDestroy};
}

Owned<cublasLtMatmulDesc_t> first_factor_transposed(bool is_fp8) {
  cublasLtMatmulDesc_t created = nullptr;
  check(cublasLtMatmulDescCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  Owned<cublasLtMatmulDesc_t> operation(created, cublasLtMatmulDescDestroy);
  const cublasOperation_t transpose = CUBLAS_OP_T;
  check(cublasLtMatmulDescSetAttribute(created, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                       sizeof transpose));
  // Such sums keep float32's range, and lose far fewer digits than FP8 inputs already have.
  const std::int8_t is_fast = is_fp8 ? 1 : 0;
  check(cublasLtMatmulDescSetAttribute(created, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &is_fast,
                                       sizeof is_fast));
  return operation;
}

/// Returns false if this release of the library has no scales by row.
bool use_scale_vectors([[maybe_unused]] cublasLtMatmulDesc_t operation) {
#if CUBLAS_VERSION >= 120900
  const std::int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  return std::ranges::all_of(
      std::array{CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE},
      [&](auto factor) {
        return cublasLtMatmulDescSetAttribute(operation, factor, &mode, sizeof mode) ==
               CUBLAS_STATUS_SUCCESS;
      });
#else
  return false;
#endif
}

void point_to_scales(cublasLtMatmulDesc_t operation, const DenseMatmul& matmul) {
  if (matmul.weight_scales == nullptr) return;
  for (const auto& [factor, scales] :
       {std::pair(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, matmul.weight_scales),
        std::pair(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, matmul.input_scales)}) {
    check(cublasLtMatmulDescSetAttribute(operation, factor, static_cast<const void*>(&scales),
                                         sizeof scales));
  }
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
  // A matmul may write only some columns of its output.
  const std::uint32_t alignment = kPadding * sizeof(Half);
  for (const auto output :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    check(cublasLtMatmulPreferenceSetAttribute(created, output, &alignment, sizeof alignment));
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

int Blas::count_algorithms(const DenseMatmul& matmul) {
  return static_cast<int>(plan_for(matmul).algorithms.size());
}

void Blas::multiply(const DenseMatmul& matmul, int algorithm) {
  const Plan& plan = plan_for(matmul);
  if (plan.algorithms.empty()) check(CUBLAS_STATUS_NOT_SUPPORTED);
  point_to_scales(plan.operation.get(), matmul);
  const float kept = matmul.adds ? 1 : 0;
  check(cublasLtMatmul(handle_, plan.operation.get(), &matmul.factor, matmul.weights.data,
                       plan.weights.get(), matmul.in.data, plan.in.get(), &kept, matmul.out.data,
                       plan.out.get(), matmul.out.data, plan.out.get(),
                       &plan.algorithms.at(algorithm).algo, workspace_, kWorkspaceBytes, stream_));
}

const Blas::Plan& Blas::plan_for(const DenseMatmul& matmul) {
  const Rows &in = matmul.in, &out = matmul.out;
  std::unique_ptr<Plan>& plan = plans_[matmul.kind()];
  if (plan) return *plan;
  Plan made{first_factor_transposed(matmul.is_fp8),
            matrix_of(type_of(matmul.weights, matmul.is_fp8), matmul.outputs, in.stride, in.stride),
            matrix_of(type_of(in, matmul.is_fp8), matmul.rows, in.stride, in.stride),
            matrix_of(type_of(out), matmul.rows, matmul.outputs, out.stride),
            std::vector<cublasLtMatmulHeuristicResult_t>(kMaxAlgorithms)};
  const bool is_scaled = matmul.weight_scales != nullptr;
  int found = 0;
  if (!is_scaled || use_scale_vectors(made.operation.get())) {
    point_to_scales(made.operation.get(), matmul);
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_, made.operation.get(), made.weights.get(), made.in.get(), made.out.get(),
        made.out.get(), preferences().get(), kMaxAlgorithms, made.algorithms.data(), &found);
    // Cards without scales by row refuse them with more than one status.
    if (is_scaled && status != CUBLAS_STATUS_SUCCESS) found = 0;
    if (!is_scaled) check(status);
  }
  made.algorithms.resize(found);
  plan = std::make_unique<Plan>(std::move(made));
  return *plan;
}

}  // namespace chaski::backend::cuda
