#pragma once

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/experts/grouped_matmul.h"
#include "backend/cuda/matmul/adapters.h"
#include "backend/cuda/step_state.h"

namespace chaski::backend::cuda {

struct DeviceNorm final : Norm {
  DeviceNorm(Gpu& gpu, const ops::NormWeights& weights, float epsilon)
      : scale(gpu, weights.scale),
        bias(gpu, weights.bias),
        factors{scale.data(), bias.data(), static_cast<int>(weights.scale.size()), epsilon} {}

  DeviceFloats scale, bias;
  NormFactors factors;
};

/// Each operation launches kernels for its view's rows, padded to their bucket.
class CudaOps final : public Ops {
 public:
  /// `state` must outlive this.
  CudaOps(Gpu& gpu, StepState& state, const Workload& workload, const StepLimits& limits,
          int cache_blocks);

  PagedAttention& attention() { return attention_; }
  void load_adapter(int slot, std::span<const ops::LowRank> matmuls) {
    adapters_->load(slot, matmuls);
  }

  void embed(const Matrix& table, TokenRange tokens, View out) override;
  void norm(View in, const Norm& norm, View out) override;
  void add_norm(View in, const Norm& norm, View residual) override;
  void norm_heads(ops::Heads heads, const Norm& query, const Norm& key, View qkv) override;
  void linear(View in, const Matrix& weights, View out) override;
  void add_linear(View in, const Matrix& weights, View residual) override;
  void activated_linear(View in, const Matrix* gate, const Matrix& up, ops::Activation activation,
                        View out) override;
  void activate(ops::Activation activation, const View* gate, View up) override;
  void add_low_rank(View in, int index, View out) override;
  void scale(float factor, View rows) override;
  void add(View in, float factor, View residual) override;
  void sum_over_ranks(View rows) override;
  void attend(const AttentionParams& params, const PositionTables& positions,
              const CacheView& cache, View qkv, View out) override;
  void keep_output_rows(View rows) override;
  void norm_runs(const Norm& norm, int first, int count, View rows) override;
  void norm_streams(View streams, const Norm& norm, int count, View out) override;
  void copy_columns(View in, int first, View out) override;
  void write_columns(View in, int first, View out) override;
  void gate_by_columns(View in, int first, View rows) override;
  void cache_kv(const AttentionParams& params, const PositionTables& positions,
                const CacheView& cache, View qkv) override;
  void delay(History& history, View in, View out) override;
  void recall(const History& history, View out) override;
  void remember(History& history, View in) override;
  void delta_net(DeltaNet& net, View in, View out) override;
  void route(View in, const Router& router, View routes) override;
  void gate_shared_expert(const Router& router, View routes, View rows) override;
  void mix_experts(View in, const Router& router, View routes, Experts& experts,
                   const ops::Gating& gating, bool adds, View out) override;

 private:
  Fp8Inputs& fp8_inputs() { return state_.matmuls.fp8_inputs(); }
  /// Where a kernel that writes whole rows of `out` is to write their FP8 copy.
  Fp8Rows fp8_copy_of(View out);
  void normalize(View in, const Norm& norm, View out, bool adds);
  /// On as many rows and columns as `whole` has.
  void map_columns(MapColumns::Kind kind, View whole, const Rows& in, const Rows& out);
  /// Launches the kernel of a delta net or a history for each of the step's waves.
  template <typename Stateful>
  void run_waves(const Stateful& stateful, const Rows& in, const Rows& out);

  StepState& state_;
  FloatType type_;
  PagedAttention attention_;
  int adapter_slots_;
  std::optional<Adapters> adapters_;
  std::optional<GroupedMatmul> experts_;
};

}  // namespace chaski::backend::cuda
