#include "backend/cpu/attention/encoder_attention.h"

#include <algorithm>

namespace chaski::backend::cpu {
namespace {

int scratch_floats(const Workload& workload) {
  int floats = 0;
  for (const AttentionParams& layer : workload.attention) {
    if (!layer.is_causal) floats = std::max(floats, encoder_scratch_floats(layer.heads.size));
  }
  return floats;
}

}  // namespace

CachelessAttention::CachelessAttention(const Kernels& kernels, ThreadPool& pool,
                                       const Workload& workload)
    : kernels_(kernels), pool_(pool), scratch_(pool.size(), scratch_floats(workload)) {}

std::size_t CachelessAttention::bytes_for(int threads, const Workload& workload) {
  return FloatRows::bytes_for(threads, scratch_floats(workload));
}

void CachelessAttention::attend(const AttentionParams& params, const Step& step,
                                const FloatRows& qkv, FloatRows& out) {
  constexpr int kMaxQueries = EncoderAttentionTask::kMaxQueries;
  tiles_.clear();
  for (const Step::Chunk& chunk : step.chunks) {
    for (int first = 0; first < chunk.rows; first += kMaxQueries)
      tiles_.push_back(
          {&chunk, chunk.first_row + first, std::min(kMaxQueries, chunk.rows - first)});
  }
  const ops::Heads& heads = params.heads;
  pool_.for_each(std::ssize(tiles_) * heads.queries, [&](int index, int thread) {
    const auto& [chunk, first_row, rows] = tiles_[index / heads.queries];
    const int head = index % heads.queries;
    const float* keys =
        qkv.row(chunk->first_row) + heads.query_width() + head / heads.group() * heads.size;
    kernels_.attend_both_ways({.queries = qkv.row(first_row) + head * heads.size,
                               .keys = keys,
                               .values = keys + heads.kv_width(),
                               .stride = qkv.stride(),
                               .query_count = rows,
                               .key_count = chunk->rows,
                               .head_size = heads.size,
                               .scale = params.scale,
                               .out = out.row(first_row) + head * heads.size,
                               .out_stride = out.stride(),
                               .scratch = scratch_.row(thread)});
  });
}

}  // namespace chaski::backend::cpu
