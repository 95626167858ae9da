#include "backend/cpu/attention/attention.h"

#include <algorithm>
#include <cmath>

namespace chaski::backend::cpu {
namespace {

// Enough rows, of tokens times heads, that converting a window of the cache weighs little.
constexpr int kPieceRows = 96;

int piece_tokens(const model::ModelSpec& spec) {
  return std::max(1, kPieceRows * spec.kv_heads / spec.heads);
}

int scratch_floats(const model::ModelSpec& spec) {
  return static_cast<int>(
      attention_scratch_floats(piece_tokens(spec) * spec.heads / spec.kv_heads, spec.head_size));
}

void rotate(float* __restrict first, float* __restrict second, const float* cosines,
            const float* sines, int pairs) {
  for (int i = 0; i < pairs; ++i) {
    const float x = first[i];
    const float y = second[i];
    first[i] = x * cosines[i] - y * sines[i];
    second[i] = y * cosines[i] + x * sines[i];
  }
}

}  // namespace

PagedAttention::PagedAttention(const Kernels& kernels, ThreadPool& pool,
                               const model::ModelSpec& spec, std::vector<float> frequencies,
                               KvCache cache, const StepLimits& limits)
    : kernels_(kernels),
      pool_(pool),
      spec_(spec),
      frequencies_(std::move(frequencies)),
      slopes_(spec.alibi_slopes()),
      cache_(std::move(cache)),
      block_size_(limits.block_size),
      turns_(limits.rows, spec.head_size),
      scratch_(pool.size(), scratch_floats(spec)) {}

std::size_t PagedAttention::bytes_for(int threads, const model::ModelSpec& spec, int max_rows) {
  return FloatRows::bytes_for(max_rows, spec.head_size) +
         FloatRows::bytes_for(threads, scratch_floats(spec));
}

void PagedAttention::begin(const Step& step) {
  step_ = &step;
  pool_.for_each(step.copies.empty() ? 0 : spec_.layers, [&](int layer, int /*thread*/) {
    const std::size_t size = block_size_;
    for (const auto& [from, to] : step.copies)
      cache_.copy(layer, from * size, to * size, block_size_);
  });
  positions_.clear();
  slots_.clear();
  pieces_.clear();
  const int most = piece_tokens(spec_);
  for (const Step::Chunk& chunk : step.chunks) {
    for (int position = chunk.position; position < chunk.position + chunk.rows; ++position) {
      const std::size_t block = step.blocks[chunk.first_block + position / block_size_];
      positions_.push_back(position);
      slots_.push_back(block * block_size_ + position % block_size_);
    }
    // The latest rows have the most to do, so they start first.
    for (int end = chunk.rows; end > 0; end -= most) {
      pieces_.push_back({&chunk, std::max(0, end - most), std::min(most, end)});
    }
  }

  const auto amplitude = static_cast<float>(spec_.rope.amplitude);
  pool_.for_each(step.rows(), [&](int row, int /*thread*/) {
    float* turns = turns_.row(row);
    for (std::size_t i = 0; i < frequencies_.size(); ++i) {
      const float angle = static_cast<float>(positions_[row]) * frequencies_[i];
      turns[i] = std::cos(angle) * amplitude;
      turns[frequencies_.size() + i] = std::sin(angle) * amplitude;
    }
  });
}

void PagedAttention::rope_and_cache(int layer, FloatRows& qkv) {
  const int pairs = static_cast<int>(frequencies_.size());
  pool_.for_each(step_->rows(), [&](int row, int /*thread*/) {
    for (int head = 0; head < spec_.heads + spec_.kv_heads; ++head) {
      float* values = qkv.row(row) + head * spec_.head_size;
      rotate(values, values + pairs, turns_.row(row), turns_.row(row) + pairs, pairs);
    }
    for (int head = 0; head < spec_.kv_heads; ++head) {
      const float* key = qkv.row(row) + spec_.query_width() + head * spec_.head_size;
      cache_.write(kernels_, layer, head, slots_[row], key, key + spec_.kv_width());
    }
  });
}

void PagedAttention::attend(int layer, const FloatRows& qkv, FloatRows& out) {
  const int pieces = static_cast<int>(pieces_.size());
  const int group = spec_.heads / spec_.kv_heads;
  pool_.for_each(spec_.kv_heads * pieces, [&](int index, int thread) {
    const int head = index / pieces;
    const QueryTile& piece = pieces_[index % pieces];
    const int row = piece.chunk->first_row + piece.first;
    const int column = head * group * spec_.head_size;
    AttentionTask task{.queries = qkv.row(row) + column,
                       .query_stride = qkv.stride(),
                       .outputs = out.row(row) + column,
                       .output_stride = out.stride(),
                       .tokens = piece.tokens,
                       .heads = group,
                       .head_size = spec_.head_size,
                       .first_position = piece.chunk->position + piece.first,
                       .scale = 1 / std::sqrt(static_cast<float>(spec_.head_size)),
                       .sliding_window = spec_.window_of(layer),
                       .slopes = slopes_.empty() ? nullptr : &slopes_[head * group],
                       .blocks = &step_->blocks[piece.chunk->first_block],
                       .block_size = block_size_,
                       .scratch = scratch_.row(thread)};
    cache_.locate(layer, head, task);
    kernels_.attend(task);
  });
}

}  // namespace chaski::backend::cpu
