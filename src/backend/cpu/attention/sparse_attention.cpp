#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "backend/cpu/attention/attention.h"

// The part of PagedAttention that pools index keys and chooses the positions that a token sees. Run
// r starts at the position origin + r × run.
namespace chaski::backend::cpu {

CpuIndexer::CpuIndexer(const ops::IndexShape& shape, const ops::NormWeights& key_norm,
                       float epsilon, const StepLimits& limits)
    : key_norm(key_norm.scale), epsilon(epsilon), keys(ops::index_history(shape), limits) {
  this->key_norm.resize(padded_head_size(shape.size));
}

void PagedAttention::cache_index_keys(const AttentionParams& params, const RopeTables& rope,
                                      const CacheView& cache, const ChunkOrder& chunks,
                                      CpuIndexer& indexer, const FloatRows& index) {
  const ops::IndexShape& shape = params.index;
  const KvStore& store = stores_[cache.place.store];
  chunks.for_each(pool_, 1, [&](const Step::Chunk& chunk, int /*part*/, int /*thread*/) {
    const CpuHistory::Rows keys{chunk, index, shape.query_width()};
    for (int last = chunk.position; last < chunk.position + chunk.rows; ++last) {
      const int first = last + 1 - shape.run;
      if (first < params.origin || (first - params.origin) % shape.run != 0) continue;
      std::array<float, ops::kMaxHeadSize> pooled{}, rotation;
      for (int position = first; position <= last; ++position) {
        const float* key = indexer.keys.row_at(keys, position);
        for (int i = 0; i < shape.size; ++i) pooled[i] += key[i] / static_cast<float>(shape.run);
      }
      kernels_.normalize({pooled.data(), pooled.data(), shape.size, indexer.key_norm.data(),
                          nullptr, indexer.epsilon});
      rope.make_rotation(first, rotation.data());
      rope.rotate(rotation.data(), pooled.data());
      kernels_.round_floats(
          pooled.data(), padded_head_size(shape.size), store.index_type(),
          store.index_key(step_->slot_of(chunk, last, cache.place.group, block_size_)));
    }
    indexer.keys.keep(*step_, keys, {0, shape.size});
  });
}

void PagedAttention::choose_runs(const AttentionParams& params, const RopeTables& rope,
                                 const CacheView& cache, FloatRows& index) {
  const ops::IndexShape& shape = params.index;
  const KvStore& store = stores_[cache.place.store];
  make_rotations(rope);
  chosen_runs_.resize(rows_.size() * shape.chosen_runs);
  pool_.for_each(step_->rows(), [&](int row, int thread) {
    const auto [chunk, position] = rows_[row];
    if (position < first_sparse_position(params)) return;
    for (int head = 0; head < shape.heads; ++head)
      rope.rotate(rope.rotations.row(row), index.row(row) + head * shape.size);

    const int runs = (position + 1 - params.origin) / shape.run;
    SparseScratch& scratch = sparse_scratch_[thread];
    scratch.keys.resize(runs);
    scratch.scores.resize(runs);
    for (int run = 0; run < runs; ++run) {
      const int last = params.origin + (run + 1) * shape.run - 1;
      scratch.keys[run] =
          store.index_key(step_->slot_of(*chunk, last, cache.place.group, block_size_));
    }
    kernels_.score_index_keys({index.row(row), shape.heads, shape.size, scratch.keys,
                               store.index_type(), scratch.scores.data()});

    // The earlier run wins a tie.
    const auto is_better = [&](int one, int other) {
      return std::pair(scratch.scores[one], other) > std::pair(scratch.scores[other], one);
    };
    std::vector<int>& order = scratch.order;
    order.resize(runs);
    std::iota(order.begin(), order.end(), 0);
    const auto cut = order.begin() + shape.chosen_runs;
    std::nth_element(order.begin(), cut, order.end(), is_better);
    std::sort(order.begin(), cut);
    std::copy(order.begin(), cut, &chosen_runs_[std::size_t{1} * row * shape.chosen_runs]);
  });
}

int PagedAttention::first_sparse_position(const AttentionParams& params) {
  const ops::IndexShape& shape = params.index;
  if (shape.size == 0) return std::numeric_limits<int>::max();
  return params.origin + (shape.chosen_runs + 1) * shape.run - 1;
}

void PagedAttention::keep_to_chosen(const AttentionParams& params, int row, int thread,
                                    AttentionTask& task) {
  const ops::IndexShape& shape = params.index;
  std::vector<int>& positions = sparse_scratch_[thread].positions;
  positions.clear();
  const auto add = [&](int first, int count) {
    for (int position = first; position < first + count; ++position) positions.push_back(position);
  };
  for (const int run :
       std::span(chosen_runs_).subspan(std::size_t{1} * row * shape.chosen_runs, shape.chosen_runs))
    add(params.origin + run * shape.run, shape.run);
  const int end = task.first_position + 1, tail = (end - params.origin) % shape.run;
  add(end - tail, tail);
  task.positions = positions.data();
  task.first_position = static_cast<int>(positions.size()) - 1;
  task.origin = 0;
}

}  // namespace chaski::backend::cpu
