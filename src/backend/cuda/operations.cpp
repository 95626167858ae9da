#include "backend/cuda/operations.h"

#include "backend/cuda/state/states.h"
#include "base/error.h"

namespace chaski::backend::cuda {
namespace {

const NormFactors& factors_of(const Norm& norm) {
  return static_cast<const DeviceNorm&>(norm).factors;
}

const DeviceMatrix& on_device(const Matrix& matrix) {
  return static_cast<const DeviceMatrix&>(matrix);
}

int padded_rows(View view) {
  return bucket_of(view.rows);
}

int columns_of(View view) {
  return static_cast<const DeviceRows&>(*view.buffer).columns;
}

Routes routes_of(const Router& router, View routes) {
  return {rows_of(routes), static_cast<const DeviceRouter&>(router).routing};
}

/// Set if the matmul that reads `out` next takes its inputs in FP8.
std::optional<float> consumer_scale(View out) {
  if (out.consumer == nullptr) return std::nullopt;
  return MatmulDispatcher::fp8_scale_for(padded_rows(out), on_device(*out.consumer));
}

}  // namespace

CudaOps::CudaOps(Gpu& gpu, StepState& state, const Workload& workload, const StepLimits& limits,
                 int cache_blocks)
    : state_(state),
      type_(workload.dtype),
      attention_(gpu, workload, limits, cache_blocks),
      adapter_slots_(limits.adapters) {
  if (workload.experts) {
    experts_.emplace(gpu, state.launcher, *workload.experts, type_, bucket_of(limits.rows));
    state.transfers.watch(experts_->experts_read());
  }
  if (limits.adapters > 0)
    adapters_.emplace(gpu, workload.adapted_matmuls, limits, bucket_of(limits.rows));
}

void CudaOps::embed(const Matrix& table, TokenRange tokens, View out) {
  const DeviceMatrix& matrix = on_device(table);
  Embed task{.rows = padded_rows(out),
             .tokens = state_.transfers.record<TokenId>(state_.records->tokens),
             .last_tokens = state_.last_token_ids(),
             .out = rows_of(out),
             .first_token = tokens.first,
             .table_rows = tokens.count};
  fp8_inputs().forget();
  if (const auto* tiles = std::get_if<Tiles>(&matrix.parts[0].weights))
    return state_.launcher.launch(EmbedTiles{task, *tiles, matrix.columns, type_});
  task.table = std::get<Rows>(matrix.parts[0].weights);
  state_.launcher.launch(task);
}

void CudaOps::norm(View in, const Norm& norm, View out) {
  normalize(in, norm, out, false);
}

void CudaOps::add_norm(View in, const Norm& norm, View residual) {
  normalize(in, norm, residual, true);
}

void CudaOps::norm_heads(ops::Heads heads, const Norm& query, const Norm& key, View qkv) {
  state_.launcher.launch(NormalizeHeads{padded_rows(qkv), heads.queries, heads.kv,
                                        factors_of(query), factors_of(key), rows_of(qkv)});
}

void CudaOps::linear(View in, const Matrix& weights, View out) {
  state_.matmuls.multiply({padded_rows(in), rows_of(in), on_device(weights), rows_of(out)});
}

void CudaOps::add_linear(View in, const Matrix& weights, View residual) {
  state_.matmuls.multiply(
      {padded_rows(in), rows_of(in), on_device(weights), rows_of(residual), true});
}

void CudaOps::activated_linear(View in, const Matrix* gate, const Matrix& up,
                               ops::Activation activation, View out) {
  state_.matmuls.multiply({padded_rows(in), rows_of(in), on_device(up), rows_of(out), false,
                           activation, static_cast<const DeviceMatrix*>(gate),
                           consumer_scale(out)});
}

void CudaOps::activate(ops::Activation activation, const View* gate, View up) {
  if (up.rows == 0) return;
  state_.launcher.launch(
      Finish{.rows = padded_rows(up),
             .epilogue = {.activates = true, .activation = activation, .is_gated = gate != nullptr},
             .sums = rows_of(up),
             .gate = gate != nullptr ? rows_of(*gate) : Rows(),
             .out = rows_of(up),
             .rounded = fp8_copy_of(up)});
}

void CudaOps::add_low_rank(View in, int index, View out) {
  if (in.rows == 0) return;
  fp8_inputs().forget();
  const StepRecords& records = *state_.records;
  const std::span tiles(state_.transfers.record<AdapterTile>(
                            in.holds_outputs ? records.output_adapters : records.row_adapters),
                        max_adapter_tiles(padded_rows(in), adapter_slots_));
  adapters_->add(state_.launcher, tiles, rows_of(in), index, rows_of(out));
}

void CudaOps::scale(float factor, View rows) {
  if (rows.rows == 0) return;
  state_.launcher.launch(Finish{.rows = padded_rows(rows),
                                .sums = rows_of(rows),
                                .out = rows_of(rows),
                                .rounded = fp8_copy_of(rows),
                                .factor = factor});
}

void CudaOps::add(View in, float factor, View residual) {
  if (in.rows == 0) return;
  fp8_inputs().forget();
  state_.launcher.launch(Finish{.rows = padded_rows(in),
                                .sums = rows_of(in),
                                .out = rows_of(residual),
                                .adds = true,
                                .factor = factor});
}

void CudaOps::sum_over_ranks(View rows) {
  fp8_inputs().forget();
  if (rows.rows > 0) state_.launcher.launch(AllReduce{padded_rows(rows), rows_of(rows)});
}

void CudaOps::attend(const AttentionParams& params, const PositionTables& positions,
                     const CacheView& cache, View qkv, View out) {
  const PagedAttention::Layer layer{params, static_cast<const DevicePositions&>(positions), cache};
  attention_.rope_and_cache(state_.launcher, layer, rows_of(qkv));
  attention_.attend(state_.launcher, layer, rows_of(out),
                    fp8_inputs().beside_parts_of(static_cast<const DeviceRows&>(*out.buffer),
                                                 consumer_scale(out)));
}

void CudaOps::keep_output_rows(View rows) {
  const int kept = static_cast<int>(state_.step->outputs.size());
  if (kept == 0 || kept == rows.rows) return;
  fp8_inputs().forget();
  state_.launcher.launch(
      KeepRows{kept, state_.transfers.record<int>(state_.records->output_rows), rows_of(rows)});
}

void CudaOps::norm_runs(const Norm& norm, int first, int count, View rows) {
  fp8_inputs().forget();
  state_.launcher.launch(NormalizeHeads{
      padded_rows(rows), count, 0, factors_of(norm), {}, rows_of(rows).from(0, first)});
}

void CudaOps::norm_streams(View streams, const Norm& norm, int count, View out) {
  ensure(count == 1, "CUDA refuses models with several streams");
  normalize(streams, norm, out, false);
}

void CudaOps::copy_columns(View in, int first, View out) {
  map_columns(MapColumns::Kind::Fill, out, rows_of(in).from(0, first), rows_of(out));
}

void CudaOps::write_columns(View in, int first, View out) {
  map_columns(MapColumns::Kind::Copy, in, rows_of(in), rows_of(out).from(0, first));
}

void CudaOps::gate_by_columns(View in, int first, View rows) {
  map_columns(MapColumns::Kind::Gate, rows, rows_of(in).from(0, first), rows_of(rows));
}

void CudaOps::cache_kv(const AttentionParams& params, const PositionTables& positions,
                       const CacheView& cache, View qkv) {
  attention_.rope_and_cache(state_.launcher,
                            {params, static_cast<const DevicePositions&>(positions), cache},
                            rows_of(qkv));
}

template <typename Stateful>
void CudaOps::run_waves(const Stateful& stateful, const Rows& in, const Rows& out) {
  fp8_inputs().forget();
  const Transfers& transfers = state_.transfers;
  for (const auto& [count, chunks] : state_.records->waves) {
    const ChunkWave wave{count, transfers.record<Step::Chunk>(chunks),
                         transfers.record<Step::Snapshot>(state_.records->tail)};
    state_.launcher.launch(stateful.kernel_for(wave, in, out));
  }
}

void CudaOps::delay(History& history, View in, View out) {
  run_waves(static_cast<const DeviceHistory&>(history), rows_of(in), rows_of(out));
}

void CudaOps::recall(const History& history, View out) {
  run_waves(static_cast<const DeviceHistory&>(history), {}, rows_of(out));
}

void CudaOps::remember(History& history, View in) {
  run_waves(static_cast<const DeviceHistory&>(history), rows_of(in), {});
}

void CudaOps::delta_net(DeltaNet& net, View in, View out) {
  run_waves(static_cast<const DeviceDeltaNet&>(net), rows_of(in), rows_of(out));
}

void CudaOps::route(View in, const Router& router, View routes) {
  if (in.rows == 0) return;
  const auto& own = static_cast<const DeviceRouter&>(router);
  state_.launcher.launch(RouterLogits{padded_rows(in), own.logits, rows_of(in), own.weights.rows,
                                      own.bias.data(), routes_of(router, routes)});
  state_.launcher.launch(ChooseExperts{padded_rows(in), own.choice_bias.data(), own.scales.data(),
                                       routes_of(router, routes)});
}

void CudaOps::gate_shared_expert(const Router& router, View routes, View rows) {
  const int logit = static_cast<const DeviceRouter&>(router).routing.experts;
  map_columns(MapColumns::Kind::GateByOne, rows, rows_of(routes).from(0, logit), rows_of(rows));
}

void CudaOps::mix_experts(View in, const Router& router, View routes, Experts& experts,
                          const ops::Gating& gating, bool adds, View out) {
  if (in.rows == 0) return;
  fp8_inputs().forget();
  experts_->run({padded_rows(in),
                 state_.transfers.record<int>(state_.records->counts) + (in.holds_outputs ? 1 : 0),
                 rows_of(in), routes_of(router, routes), static_cast<const DeviceExperts&>(experts),
                 gating, adds, rows_of(out)});
}

void CudaOps::map_columns(MapColumns::Kind kind, View whole, const Rows& in, const Rows& out) {
  if (whole.rows == 0) return;
  fp8_inputs().forget();
  state_.launcher.launch(MapColumns{kind, padded_rows(whole), columns_of(whole), in, out});
}

Fp8Rows CudaOps::fp8_copy_of(View out) {
  return fp8_inputs().beside(rows_of(out), consumer_scale(out));
}

void CudaOps::normalize(View in, const Norm& norm, View out, bool adds) {
  if (in.rows == 0) return;
  state_.launcher.launch(Normalize{padded_rows(in), factors_of(norm), rows_of(in), rows_of(out),
                                   adds, fp8_copy_of(out)});
}

}  // namespace chaski::backend::cuda
