#include "backend/cuda/operations.h"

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

/// Set if the matmul that reads `out` next takes its inputs in FP8.
std::optional<float> consumer_scale(View out) {
  if (out.consumer == nullptr) return std::nullopt;
  return MatmulDispatcher::fp8_scale_for(padded_rows(out), on_device(*out.consumer));
}

}  // namespace

CudaOps::CudaOps(Gpu& gpu, StepState& state, const Workload& workload, const StepLimits& limits,
                 int cache_blocks)
    : state_(state), type_(workload.dtype), attention_(gpu, workload, limits, cache_blocks) {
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
  const int* slots = state_.transfers.record<int>(in.holds_outputs ? records.output_adapters
                                                                   : records.row_adapters);
  adapters_->add(state_.launcher, padded_rows(in), slots, rows_of(in), index, rows_of(out));
}

void CudaOps::scale(float factor, View rows) {
  state_.launcher.launch(Finish{.rows = padded_rows(rows),
                                .sums = rows_of(rows),
                                .out = rows_of(rows),
                                .rounded = fp8_copy_of(rows),
                                .factor = factor});
}

void CudaOps::add(View in, float factor, View residual) {
  if (in.rows == 0) return;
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

Fp8Rows CudaOps::fp8_copy_of(View out) {
  return fp8_inputs().beside(rows_of(out), consumer_scale(out));
}

void CudaOps::normalize(View in, const Norm& norm, View out, bool adds) {
  if (in.rows == 0) return;
  state_.launcher.launch(Normalize{padded_rows(in), factors_of(norm), rows_of(in), rows_of(out),
                                   adds, fp8_copy_of(out)});
}

}  // namespace chaski::backend::cuda
