#pragma once

#include "backend/cpu/attention/attention.h"
#include "backend/cpu/attention/encoder_attention.h"
#include "backend/cpu/experts/grouped_matmul.h"
#include "backend/cpu/matmul/adapters.h"
#include "backend/cpu/matmul/int16_matmul.h"
#include "backend/cpu/state/delta_net.h"
#include "backend/cpu/step_state.h"

namespace chaski::backend::cpu {

/// A norm's weights, followed by a band of zeros.
struct PaddedNorm final : Norm {
  PaddedNorm(const ops::NormWeights& weights, float epsilon);

  int size;
  float epsilon;
  std::vector<float> scale, bias;
};

class CpuOps final : public Ops {
 public:
  /// `state` must outlive this.
  CpuOps(StepState& state, const Workload& workload, const StepLimits& limits, int cache_blocks);

  void load_adapter(int slot, std::span<const ops::LowRank> matmuls) {
    adapters_->load(slot, matmuls);
  }
  void begin(const Step& step);
  std::uint64_t experts_read() const { return experts_ ? experts_->experts_read() : 0; }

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
  void copy_columns(View in, int first, View out) override;
  void write_columns(View in, int first, View out) override;
  void cache_kv(const AttentionParams& params, const PositionTables& positions,
                const CacheView& cache, View qkv) override;
  void delay(History& history, View in, View out) override;
  void recall(const History& history, View out) override;
  void remember(History& history, View in) override;
  void gate_by_columns(View in, int first, View rows) override;
  void delta_net(DeltaNet& net, View in, View out) override;
  void add_position_embeddings(const Matrix& positions, const Matrix* types, View rows) override;
  void attend_both_ways(const AttentionParams& params, View qkv, View out) override;
  void average_output_rows(View rows) override;
  void cache_index_keys(const AttentionParams& params, const PositionTables& positions,
                        const CacheView& cache, Indexer& indexer, View index) override;
  void attend_sparsely(const AttentionParams& params, const PositionTables& positions,
                       const CacheView& cache, View index, View qkv, View out) override;
  void norm_streams(View streams, const Norm& norm, int count, View out) override;
  void mix_streams(View streams, View gates, View out) override;
  void add_to_streams(View in, View gates, int first, View streams) override;
  void gate_value(View queries, View value, View keys) override;
  void embed_ngrams(NgramTable& table, View tokens, View out) override;
  void add_convolved(Convolution& convolution, View in, View out) override;
  void route(View in, const Router& router, View routes) override;
  void gate_shared_expert(const Router& router, View routes, View rows) override;
  void mix_experts(View in, const Router& router, View routes, Experts& experts,
                   const ops::Gating& gating, bool adds, View out) override;

 private:
  void for_each_row(View rows, const auto& visit) {
    state_.pool.for_each(rows.rows, [&](int row, int /*thread*/) { visit(row); });
  }
  void multiply(View in, const Matrix& weights, MatmulDispatcher::Write write, View out);
  /// The token of one of the step's rows.
  TokenId token_at(int row) const;
  void normalize(const float* in, const Norm& norm, float* out, bool adds = false) const;

  StepState& state_;
  PagedAttention attention_;
  CachelessAttention cacheless_attention_;
  ChunkOrder chunks_;
  FloatRows delta_net_scratch_;
  std::optional<Adapters> adapters_;
  std::optional<GroupedMatmul> experts_;
  std::optional<Int16Dispatcher> int16_matmuls_;
};

}  // namespace chaski::backend::cpu
