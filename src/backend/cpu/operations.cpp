#include "backend/cpu/operations.h"

#include <algorithm>

namespace chaski::backend::cpu {
namespace {

using Write = MatmulDispatcher::Write;

const PackedMatrix& packed(const Matrix& matrix) {
  return static_cast<const PackedMatrix&>(matrix);
}

MatmulDispatcher::Input input_of(View in) {
  return {rows_of(in), 0, in.rows};
}

}  // namespace

PaddedNorm::PaddedNorm(const ops::NormWeights& weights, float epsilon)
    : size(static_cast<int>(weights.scale.size())),
      epsilon(epsilon),
      scale(weights.scale),
      bias(weights.bias) {
  // The last of several streams may start anywhere in a vector.
  scale.resize(size + kBandRows);
  if (!bias.empty()) bias.resize(scale.size());
}

CpuOps::CpuOps(StepState& state, const Workload& workload, const StepLimits& limits,
               int cache_blocks)
    : state_(state),
      attention_(state.kernels, state.pool, workload, limits, cache_blocks),
      cacheless_attention_(state.kernels, state.pool, workload),
      delta_net_scratch_(state.pool.size(), CpuDeltaNet::scratch_floats(workload.state)) {
  if (workload.experts) {
    experts_.emplace(state.kernels, state.pool, state.matmuls.runner(), *workload.experts,
                     workload.dtype, limits.rows);
  }
  if (multiplies_in_int16(workload, state.kernels))
    int16_matmuls_.emplace(state.kernels, state.pool, limits.rows, workload.widest_input);
  if (limits.adapters == 0) return;
  adapters_.emplace(state.kernels, state.pool, workload.dtype, limits,
                    std::ranges::max(workload.buffers, {}, &BufferSpec::columns).columns);
}

void CpuOps::begin(const Step& step) {
  attention_.begin(step);
  chunks_.begin(step);
  if (adapters_) adapters_->begin(step);
}

void CpuOps::embed(const Matrix& table, TokenRange tokens, View out) {
  for_each_row(out, [&](int row) {
    const int own = token_at(row) - tokens.first;
    float* values = rows_of(out).row(row);
    if (own >= 0 && own < tokens.count) return packed(table).read_row(own, values);
    std::fill_n(values, rows_of(out).columns(), 0.0F);
  });
}

void CpuOps::norm(View in, const Norm& norm, View out) {
  for_each_row(in, [&](int row) { normalize(rows_of(in).row(row), norm, rows_of(out).row(row)); });
}

void CpuOps::add_norm(View in, const Norm& norm, View residual) {
  for_each_row(in, [&](int row) {
    normalize(rows_of(in).row(row), norm, rows_of(residual).row(row), true);
  });
}

void CpuOps::norm_heads(ops::Heads heads, const Norm& query, const Norm& key, View qkv) {
  for_each_row(qkv, [&](int row) {
    for (int head = 0; head < heads.queries + heads.kv; ++head) {
      float* values = rows_of(qkv).row(row) + head * heads.size;
      normalize(values, head < heads.queries ? query : key, values);
    }
  });
}

void CpuOps::linear(View in, const Matrix& weights, View out) {
  multiply(in, weights, Write::Replace, out);
}

void CpuOps::add_linear(View in, const Matrix& weights, View residual) {
  multiply(in, weights, Write::Add, residual);
}

void CpuOps::activated_linear(View in, const Matrix* gate, const Matrix& up,
                              ops::Activation activation, View out) {
  if (const auto* rounded = dynamic_cast<const Int16Matrix*>(&up)) {
    return int16_matmuls_->multiply_activated(input_of(in), static_cast<const Int16Matrix*>(gate),
                                              *rounded, activation, rows_of(out));
  }
  state_.matmuls.multiply_activated(input_of(in), static_cast<const PackedMatrix*>(gate),
                                    packed(up), activation, rows_of(out));
}

void CpuOps::activate(ops::Activation activation, const View* gate, View up) {
  const int count = round_up(rows_of(up).columns(), kBandRows);
  for_each_row(up, [&](int row) {
    float* values = rows_of(up).row(row);
    state_.kernels.activate(activation, gate != nullptr ? rows_of(*gate).row(row) : values,
                            gate != nullptr ? values : nullptr, count, values);
  });
}

void CpuOps::add_low_rank(View in, int index, View out) {
  adapters_->add(rows_of(in), in.holds_outputs, index, rows_of(out));
}

void CpuOps::scale(float factor, View rows) {
  for_each_row(rows, [&](int row) {
    for (float& value : std::span(rows_of(rows).row(row), rows_of(rows).columns())) value *= factor;
  });
}

void CpuOps::add(View in, float factor, View residual) {
  for_each_row(in, [&](int row) {
    float* sums = rows_of(residual).row(row);
    std::transform(sums, sums + rows_of(in).columns(), rows_of(in).row(row), sums,
                   [factor](float sum, float term) { return sum + factor * term; });
  });
}

void CpuOps::sum_over_ranks(View rows) {
  state_.exchange->sum(rows_of(rows), rows.rows);
}

void CpuOps::attend(const AttentionParams& params, const PositionTables& positions,
                    const CacheView& cache, View qkv, View out) {
  attention_.attend(params, static_cast<const RopeTables&>(positions), cache, rows_of(qkv),
                    rows_of(out));
}

void CpuOps::attend_sparsely(const AttentionParams& params, const PositionTables& positions,
                             const CacheView& cache, View index, View qkv, View out) {
  const auto& rope = static_cast<const RopeTables&>(positions);
  attention_.choose_runs(params, rope, cache, rows_of(index));
  attention_.attend(params, rope, cache, rows_of(qkv), rows_of(out));
}

void CpuOps::keep_output_rows(View rows) {
  FloatRows& moved = rows_of(rows);
  for (int row = 0; const Step::Output& output : state_.step->outputs) {
    if (output.row != row) std::copy_n(moved.row(output.row), moved.columns(), moved.row(row));
    ++row;
  }
}

void CpuOps::norm_runs(const Norm& norm, int first, int count, View rows) {
  const int size = static_cast<const PaddedNorm&>(norm).size;
  for_each_row(rows, [&](int row) {
    for (int run = 0; run < count; ++run) {
      float* values = rows_of(rows).row(row) + first + run * size;
      normalize(values, norm, values);
    }
  });
}

void CpuOps::copy_columns(View in, int first, View out) {
  for_each_row(out, [&](int row) {
    std::copy_n(rows_of(in).row(row) + first, rows_of(out).columns(), rows_of(out).row(row));
  });
}

void CpuOps::write_columns(View in, int first, View out) {
  for_each_row(in, [&](int row) {
    std::copy_n(rows_of(in).row(row), rows_of(in).columns(), rows_of(out).row(row) + first);
  });
}

void CpuOps::cache_kv(const AttentionParams& params, const PositionTables& positions,
                      const CacheView& cache, View qkv) {
  attention_.rotate_and_cache(params.heads, static_cast<const RopeTables&>(positions), cache,
                              rows_of(qkv));
}

void CpuOps::gate_by_columns(View in, int first, View rows) {
  for_each_row(rows, [&](int row) {
    float* values = rows_of(rows).row(row);
    state_.kernels.activate(ops::Activation::Sigmoid, rows_of(in).row(row) + first, values,
                            rows_of(rows).columns(), values);
  });
}

void CpuOps::route(View in, const Router& router, View routes) {
  static_cast<const CpuRouter&>(router).route(state_.kernels, state_.pool, rows_of(in), in.rows,
                                              rows_of(routes));
}

void CpuOps::gate_shared_expert(const Router& router, View routes, View rows) {
  for_each_row(rows, [&](int row) {
    const float gate = static_cast<const CpuRouter&>(router).shared_gate(rows_of(routes).row(row));
    for (float& value : std::span(rows_of(rows).row(row), rows_of(rows).columns())) value *= gate;
  });
}

void CpuOps::mix_experts(View in, const Router& router, View routes, Experts& experts,
                         const ops::Gating& gating, bool adds, View out) {
  experts_->run({rows_of(in), in.rows, static_cast<const CpuRouter&>(router), rows_of(routes),
                 static_cast<PackedExperts&>(experts), gating, adds, rows_of(out)});
}

void CpuOps::multiply(View in, const Matrix& weights, Write write, View out) {
  if (const auto* rounded = dynamic_cast<const Int16Matrix*>(&weights))
    return int16_matmuls_->multiply(input_of(in), *rounded, write, rows_of(out));
  state_.matmuls.multiply(input_of(in), packed(weights), write, rows_of(out));
}

TokenId CpuOps::token_at(int row) const {
  const TokenId token = state_.step->tokens[row];
  return token >= 0 ? token : state_.last_tokens.at(Step::carried(token));
}

void CpuOps::normalize(const float* in, const Norm& norm, float* out, bool adds) const {
  const auto& own = static_cast<const PaddedNorm&>(norm);
  state_.kernels.normalize({in, out, own.size, own.scale.data(),
                            own.bias.empty() ? nullptr : own.bias.data(), own.epsilon, adds});
}

}  // namespace chaski::backend::cpu
