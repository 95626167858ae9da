#include "backend/cpu/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace chaski::backend::cpu {
namespace {

// Enough rows, of tokens times heads, that converting a tile of the cache weighs little.
constexpr int kQueryTileRows = 96;

// With fewer tasks, the threads would end at very different times.
constexpr int kTasksPerThread = 4;

int tile_tokens(ops::Heads heads) {
  return std::max(1, kQueryTileRows / heads.group());
}

int scratch_floats(const Workload& workload) {
  std::size_t floats = 0;
  for (const AttentionParams& layer : workload.attention) {
    const ops::Heads& heads = layer.heads;
    const int rows = tile_tokens(heads) * heads.group();
    floats = std::max(floats, attention_scratch_floats(rows, heads.size) +
                                  2 * SoftmaxRows::floats_for(rows, heads.size));
  }
  return static_cast<int>(floats);
}

/// Kernels read a head in whole runs. Otherwise they would read into the next head, which another
/// thread must not be rotating.
bool stand_apart(ops::Heads heads) {
  return heads.size % kRunSlots == 0;
}

/// The segments that some row of the task sees.
std::pair<int, int> segment_range(const AttentionTask& task) {
  return {std::max(0, task.first_position + 1 - task.sliding_window) / kSegmentSlots,
          divide_up(task.first_position + task.tokens, kSegmentSlots)};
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
  int widest_head = 0, chosen_runs = 0;
  for (const AttentionParams& layer : workload.attention) {
    widest_head = std::max(widest_head, layer.heads.size);
    chosen_runs = std::max(chosen_runs, layer.index.chosen_runs);
  }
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
  const Call call{params, rope, cache, qkv, out};
  cut_into_tiles(params);
  const bool shares_segments = cut_into_segments(call);
  // A lone tile's task is the only reader of the keys and values that it writes, so it can write
  // them itself, which saves a barrier.
  const bool tasks_write = tiles_.size() == 1 && !shares_segments && stand_apart(params.heads);
  tasks_write ? make_rotations(rope) : rotate_and_cache(params.heads, rope, cache, qkv);
  if (shares_segments) return attend_by_segments(call);

  pool_.for_each(params.heads.kv * std::ssize(tiles_), [&](int index, int thread) {
    for (int row = 0; tasks_write && row < step_->rows(); ++row)
      rotate_and_cache_head(params.heads, rope, cache, row, index, qkv.row(row));
    AttentionTask task = task_for(call, index);
    if (task.first_position >= first_sparse_position(params))
      keep_to_chosen(params, tiles_[index % tiles_.size()].first_row(), thread, task);
    const std::size_t floats = SoftmaxRows::floats_for(task.tokens * task.heads, task.head_size);
    const SoftmaxRows merged(scratch_.row(thread), task);
    const SoftmaxRows later(scratch_.row(thread) + floats, task);
    task.scratch = scratch_.row(thread) + 2 * floats;
    const auto [first, end] = segment_range(task);
    for (task.segment = first; task.segment < end; ++task.segment) {
      task.sums = (task.segment == first ? merged : later).sums();
      kernels_.attend(task);
      if (task.segment != first) merged.merge(later);
    }
    finish(call, index, merged);
  });
}

bool PagedAttention::cut_into_segments(const Call& call) {
  const int tasks = call.params.heads.kv * std::ssize(tiles_);
  if (pool_.size() == 1 || tasks >= kTasksPerThread * pool_.size()) return false;
  segments_.clear();
  std::size_t floats = 0;
  for (int index = 0; index < tasks; ++index) {
    const AttentionTask task = task_for(call, index);
    if (task.first_position >= first_sparse_position(call.params)) return false;
    const auto [first, end] = segment_range(task);
    for (int segment = first; segment < end; ++segment) {
      segments_.push_back({index, segment, floats});
      floats += SoftmaxRows::floats_for(task.tokens * task.heads, task.head_size);
    }
  }
  if (std::ssize(segments_) == tasks) return false;
  // The sums are a small part of what one layer's cache holds for the same segments.
  if (floats > shared_floats_) {
    shared_floats_ = 2 * floats;
    shared_sums_ = Pages(shared_floats_ * sizeof(float), Pages::Size::Small);
  }
  return true;
}

void PagedAttention::attend_by_segments(const Call& call) {
  float* memory = shared_sums_.data<float>();
  pool_.for_each(std::ssize(segments_), [&](int index, int thread) {
    AttentionTask task = task_for(call, segments_[index].task);
    task.segment = segments_[index].number;
    task.sums = SoftmaxRows(memory + segments_[index].sums, task).sums();
    task.scratch = scratch_.row(thread);
    kernels_.attend(task);
  });
  pool_.for_each(segments_.back().task + 1, [&](int index, int /*thread*/) {
    const AttentionTask task = task_for(call, index);
    const std::span own = std::ranges::equal_range(segments_, index, {}, &Segment::task);
    const SoftmaxRows merged(memory + own[0].sums, task);
    for (const Segment& later : own.subspan(1)) merged.merge({memory + later.sums, task});
    finish(call, index, merged);
  });
}

AttentionTask PagedAttention::task_for(const Call& call, int index) const {
  const AttentionParams& params = call.params;
  const ops::Heads& heads = params.heads;
  const int head = index / std::ssize(tiles_);
  const QueryTile& tile = tiles_[index % tiles_.size()];
  const std::vector<float>& slopes = call.rope.positions.slopes;
  AttentionTask task{.queries = call.qkv.row(tile.first_row()) + head * heads.group() * heads.size,
                     .query_stride = call.qkv.stride(),
                     .tokens = tile.tokens,
                     .heads = heads.group(),
                     .head_size = heads.size,
                     .first_position = tile.chunk->position + tile.first,
                     .scale = params.scale,
                     .softcap = params.softcap,
                     .sliding_window = params.window,
                     .origin = params.origin,
                     .slopes = slopes.empty() ? nullptr : &slopes[head * heads.group()],
                     .blocks = &step_->blocks[tile.chunk->first_block + call.cache.place.group],
                     .block_stride = step_->cache_groups,
                     .block_size = block_size_};
  stores_[call.cache.place.store].locate(head, task);
  return task;
}

void PagedAttention::finish(const Call& call, int index, const SoftmaxRows& merged) const {
  const AttentionParams& params = call.params;
  const int first_head = index / std::ssize(tiles_) * params.heads.group();
  float* row = call.out.row(tiles_[index % tiles_.size()].first_row());
  merged.finish(params.sinks.empty() ? nullptr : &params.sinks[first_head],
                row + first_head * params.heads.size, call.out.stride());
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
  const int parts = stand_apart(heads) ? heads.kv : 1;
  pool_.for_each(step_->rows() * parts, [&](int index, int /*thread*/) {
    const int row = index / parts;
    for (int head = index % parts; head < heads.kv; head += parts)
      rotate_and_cache_head(heads, rope, cache, row, head, qkv.row(row));
  });
}

void PagedAttention::rotate_and_cache_head(ops::Heads heads, const RopeTables& rope,
                                           const CacheView& cache, int row, int head, float* qkv) {
  const auto [chunk, position] = rows_[row];
  const std::span queries(qkv + head * heads.group() * heads.size, heads.group() * heads.size);
  for (int query = 0; query < heads.group(); ++query)
    rope.rotate(rope.rotations.row(row), &queries[query * heads.size]);
  if (const float factor = rope.positions.query_scaling.at(position); factor != 1) {
    for (float& value : queries) value *= factor;
  }
  if (cache.is_borrowed) return;
  float* key = qkv + heads.query_width() + head * heads.size;
  rope.rotate(rope.rotations.row(row), key);
  const int slot = step_->slot_of(*chunk, position, cache.place.group, block_size_);
  stores_[cache.place.store].write(kernels_, head, slot, key, key + heads.kv_width(), cache.scales);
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
