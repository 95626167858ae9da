#include "backend/cpu/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace chaski::backend::cpu {
namespace {

// Enough rows, of tokens times heads, that converting a tile of the cache weighs little.
constexpr int kQueryTileRows = 96;

int tile_tokens(ops::Heads heads) {
  return std::max(1, kQueryTileRows / heads.group());
}

int scratch_floats(const Workload& workload) {
  std::size_t floats = 0;
  for (const AttentionParams& layer : workload.attention) {
    const ops::Heads& heads = layer.heads;
    floats =
        std::max(floats, attention_scratch_floats(tile_tokens(heads) * heads.group(), heads.size));
  }
  return static_cast<int>(floats);
}

void rotate_pairs(float* __restrict first, float* __restrict second, const float* cosines,
                  const float* sines, int pairs) {
  for (int i = 0; i < pairs; ++i) {
    const float x = first[i];
    const float y = second[i];
    first[i] = x * cosines[i] - y * sines[i];
    second[i] = y * cosines[i] + x * sines[i];
  }
}

}  // namespace

void RopeTables::make_rotation(int position, float* rotation) const {
  for (int i = 0; i < pairs(); ++i) {
    const float angle = static_cast<float>(position) * positions.frequencies[i];
    rotation[i] = std::cos(angle) * positions.amplitude;
    rotation[pairs() + i] = std::sin(angle) * positions.amplitude;
  }
}

void RopeTables::rotate(const float* rotation, float* head) const {
  rotate_pairs(head, head + pairs(), rotation, rotation + pairs(), pairs());
}

PagedAttention::PagedAttention(const Kernels& kernels, ThreadPool& pool, const Workload& workload,
                               const StepLimits& limits, int cache_blocks)
    : kernels_(kernels),
      pool_(pool),
      block_size_(limits.block_size),
      scratch_(pool.size(), scratch_floats(workload)),
      sparse_scratch_(pool.size()) {
  const std::size_t slots = std::size_t{1} * cache_blocks * workload.cache.groups() * block_size_;
  for (const ops::KvShape shape : workload.cache.stores)
    stores_.emplace_back(shape, workload.cache_type, slots);
}

std::size_t PagedAttention::cache_bytes_per_token(const Workload& workload) {
  std::size_t bytes = 0;
  for (const ops::KvShape shape : workload.cache.stores)
    bytes += KvStore::bytes_per_slot(shape, workload.cache_type);
  return bytes * workload.cache.groups();
}

std::size_t PagedAttention::bytes_for(int threads, const Workload& workload, int max_rows) {
  const int widest_head =
      std::ranges::max(workload.cache.stores, {}, &ops::KvShape::head_size).head_size;
  int chosen_runs = 0;
  for (const AttentionParams& layer : workload.attention)
    chosen_runs = std::max(chosen_runs, layer.index.chosen_runs);
  return sizeof(int) * max_rows * chosen_runs +
         workload.position_tables * FloatRows::bytes_for(max_rows, widest_head) +
         FloatRows::bytes_for(threads, scratch_floats(workload));
}

void PagedAttention::begin(const Step& step) {
  step_ = &step;
  ++step_number_;
  pool_.for_each(step.copies.empty() ? 0 : std::ssize(stores_), [&](int store, int /*thread*/) {
    const std::size_t size = block_size_;
    for (const auto& [from, to] : step.copies)
      stores_[store].copy(from * size, to * size, block_size_);
  });
  rows_.clear();
  for (const Step::Chunk& chunk : step.chunks) {
    for (int row = 0; row < chunk.rows; ++row) rows_.push_back({&chunk, chunk.position + row});
  }
}

void PagedAttention::attend(const AttentionParams& params, const RopeTables& rope,
                            const CacheView& cache, FloatRows& qkv, FloatRows& out) {
  const ops::Heads& heads = params.heads;
  rotate_and_cache(heads, rope, cache, qkv);

  cut_into_tiles(params);
  const int tiles = static_cast<int>(tiles_.size());
  const std::vector<float>& slopes = rope.positions.slopes;
  pool_.for_each(heads.kv * tiles, [&](int index, int thread) {
    const int head = index / tiles;
    const QueryTile& tile = tiles_[index % tiles];
    const int row = tile.chunk->first_row + tile.first;
    const int column = head * heads.group() * heads.size;
    AttentionTask task{
        .queries = qkv.row(row) + column,
        .query_stride = qkv.stride(),
        .outputs = out.row(row) + column,
        .output_stride = out.stride(),
        .tokens = tile.tokens,
        .heads = heads.group(),
        .head_size = heads.size,
        .first_position = tile.chunk->position + tile.first,
        .scale = params.scale,
        .softcap = params.softcap,
        .sliding_window = params.window,
        .origin = params.origin,
        .slopes = slopes.empty() ? nullptr : &slopes[head * heads.group()],
        .sinks = params.sinks.empty() ? nullptr : &params.sinks[head * heads.group()],
        .blocks = &step_->blocks[tile.chunk->first_block + cache.place.group],
        .block_stride = step_->cache_groups,
        .block_size = block_size_,
        .scratch = scratch_.row(thread)};
    stores_[cache.place.store].locate(head, task);
    if (task.first_position >= first_sparse_position(params))
      keep_to_chosen(params, row, thread, task);
    kernels_.attend(task);
  });
}

void PagedAttention::make_rotations(const RopeTables& rope) {
  if (std::exchange(rope.step, step_number_) == step_number_) return;
  pool_.for_each(step_->rows(), [&](int row, int /*thread*/) {
    rope.make_rotation(rows_[row].position, rope.rotations.row(row));
  });
}

void PagedAttention::rotate_and_cache(ops::Heads heads, const RopeTables& rope,
                                      const CacheView& cache, FloatRows& qkv) {
  make_rotations(rope);
  if (cache.is_borrowed) heads.kv = 0;
  pool_.for_each(step_->rows(), [&](int row, int /*thread*/) {
    const auto [chunk, position] = rows_[row];
    for (int head = 0; head < heads.queries + heads.kv; ++head)
      rope.rotate(rope.rotations.row(row), qkv.row(row) + head * heads.size);
    if (const float factor = rope.positions.query_scaling.at(position); factor != 1) {
      for (float& value : std::span(qkv.row(row), heads.query_width())) value *= factor;
    }
    const int slot = step_->slot_of(*chunk, position, cache.place.group, block_size_);
    for (int head = 0; head < heads.kv; ++head) {
      const float* key = qkv.row(row) + heads.query_width() + head * heads.size;
      stores_[cache.place.store].write(kernels_, head, slot, key, key + heads.kv_width(),
                                       cache.scales);
    }
  });
}

void PagedAttention::cut_into_tiles(const AttentionParams& params) {
  const int max_tokens = tile_tokens(params.heads);
  tiles_.clear();
  for (const Step::Chunk& chunk : step_->chunks) {
    // The latest rows have the most to do, so they start first. A row that sees its own choice of
    // positions shares them with no other.
    int end = chunk.rows;
    for (; end > std::max(0, first_sparse_position(params) - chunk.position); --end)
      tiles_.push_back({&chunk, end - 1, 1});
    for (; end > 0; end -= max_tokens)
      tiles_.push_back({&chunk, std::max(0, end - max_tokens), std::min(max_tokens, end)});
  }
}

}  // namespace chaski::backend::cpu
