#include <algorithm>

#include "backend/cpu/operations.h"
#include "backend/cpu/state/convolution.h"
#include "backend/cpu/state/history.h"
#include "backend/cpu/state/ngram_table.h"

// The operations that read and write the sequences' states.
namespace chaski::backend::cpu {
namespace {

void copy_or_clear(const float* from, int count, float* to) {
  from != nullptr ? std::copy_n(from, count, to) : std::fill_n(to, count, 0.0F);
}

}  // namespace

void CpuOps::delta_net(DeltaNet& net, View in, View out) {
  static_cast<CpuDeltaNet&>(net).run(
      {state_.kernels, state_.pool, chunks_, delta_net_scratch_, rows_of(in), rows_of(out)});
}

void CpuOps::delay(History& history, View in, View out) {
  auto& own = static_cast<CpuHistory&>(history);
  chunks_.for_each(state_.pool, 1, [&](const Step::Chunk& chunk, int /*part*/, int /*thread*/) {
    const CpuHistory::Rows rows{chunk, rows_of(in)};
    for (int row = 0; row < chunk.rows; ++row) {
      copy_or_clear(own.row_at(rows, chunk.position + row - 1), own.columns(),
                    rows_of(out).row(chunk.first_row + row));
    }
    own.keep(*state_.step, rows, {0, own.columns()});
  });
}

void CpuOps::recall(const History& history, View out) {
  const auto& own = static_cast<const CpuHistory&>(history);
  for (const Step::Chunk& chunk : state_.step->chunks) {
    copy_or_clear(own.row_at({chunk, rows_of(out)}, chunk.position - 1), own.columns(),
                  rows_of(out).row(chunk.first_row));
  }
}

void CpuOps::remember(History& history, View in) {
  auto& own = static_cast<CpuHistory&>(history);
  for (const Step::Chunk& chunk : state_.step->chunks)
    own.keep(*state_.step, {chunk, rows_of(in)}, {0, own.columns()});
}

void CpuOps::cache_index_keys(const AttentionParams& params, const PositionTables& positions,
                              const CacheView& cache, Indexer& indexer, View index) {
  attention_.cache_index_keys(params, static_cast<const RopeTables&>(positions), cache, chunks_,
                              static_cast<CpuIndexer&>(indexer), rows_of(index));
}

void CpuOps::embed_ngrams(NgramTable& table, View tokens, View out) {
  // A float holds every id of a vocabulary exactly.
  for (int row = 0; row < tokens.rows; ++row)
    *rows_of(tokens).row(row) = static_cast<float>(token_at(row));
  static_cast<CpuNgramTable&>(table).look_up(state_.pool, chunks_, rows_of(tokens), rows_of(out));
}

void CpuOps::add_convolved(Convolution& convolution, View in, View out) {
  static_cast<CpuConvolution&>(convolution)
      .add(state_.kernels, state_.pool, chunks_, rows_of(in), rows_of(out));
}

}  // namespace chaski::backend::cpu
