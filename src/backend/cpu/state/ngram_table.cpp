#include "backend/cpu/state/ngram_table.h"

#include <algorithm>
#include <utility>

namespace chaski::backend::cpu {
namespace {

// Each read maps the pages around its row. They leave this process's memory after so many reads.
constexpr int kReadsPerRelease = 512;

}  // namespace

CpuNgramTable::CpuNgramTable(ops::NgramTableWeights weights, const StepLimits& limits)
    : weights_(std::move(weights)),
      history_(ops::ngram_history(weights_.longest()), limits),
      rows_(limits.rows * weights_.heads.size()) {
  for (std::int64_t end = 0; const quant::Weights& shard : weights_.shards)
    shard_ends_.push_back(end += shard->rows());
}

void CpuNgramTable::look_up(ThreadPool& pool, const ChunkOrder& chunks, const FloatRows& tokens,
                            FloatRows& out) {
  chunks.for_each(pool, 1, [&](const Step::Chunk& chunk, int /*part*/, int /*thread*/) {
    for (int row = 0; row < chunk.rows; ++row) hash({chunk, tokens}, row);
    history_.keep(chunks.step(), {chunk, tokens}, {0, 1});
  });
  const auto heads = static_cast<int>(weights_.heads.size());
  const int reads = chunks.step().rows() * heads, size = weights_.shards[0]->columns();
  for (int first = 0; first < reads; first += kReadsPerRelease) {
    const int count = std::min(kReadsPerRelease, reads - first);
    pool.for_each(count, [&](int index, int /*thread*/) {
      const int read = first + index;
      read_row(rows_[read], out.row(read / heads) + read % heads * size);
    });
    reads_since_release_ += count;
    if (reads_since_release_ < kReadsPerRelease) continue;
    for (const quant::Weights& shard : weights_.shards) shard->release(0, shard->rows());
    reads_since_release_ = 0;
  }
}

void CpuNgramTable::hash(const CpuHistory::Rows& tokens, int row) {
  const int position = tokens.chunk.position + row;
  const int heads_of_a_size = static_cast<int>(weights_.heads.size()) / (weights_.longest() - 1);
  std::int64_t* rows = &rows_[(tokens.chunk.first_row + row) * weights_.heads.size()];
  std::uint64_t mixed = 0;
  bool has_ended = false;
  for (int age = 0; age < weights_.longest(); ++age) {
    const float* earlier = has_ended ? nullptr : history_.row_at(tokens, position - age);
    const int token = earlier != nullptr ? static_cast<int>(*earlier) : weights_.end_token;
    mixed ^= token * static_cast<std::uint64_t>(weights_.multipliers[age]);
    if (age == 0) continue;
    has_ended = token == weights_.end_token;
    for (int head = (age - 1) * heads_of_a_size; head < age * heads_of_a_size; ++head) {
      const auto [first_row, count] = weights_.heads[head];
      // The remainder is never negative, as in Python.
      rows[head] = first_row + (static_cast<std::int64_t>(mixed) % count + count) % count;
    }
  }
}

void CpuNgramTable::read_row(std::int64_t row, float* out) const {
  const auto shard = std::ranges::upper_bound(shard_ends_, row) - shard_ends_.begin();
  const quant::WeightRows& source = *weights_.shards[shard];
  dequantize_row(source, static_cast<int>(row - (shard_ends_[shard] - source.rows())),
                 {out, out + source.columns()});
}

}  // namespace chaski::backend::cpu
