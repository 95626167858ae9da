#include "model/loading/find_ngrams.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace chaski::model {
namespace {

/// A table is one tensor, or else shards that are numbered from 0.
std::vector<quant::Weights> find_shards(const std::string& table, int columns,
                                        TensorFinder& tensors) {
  const auto find = [&](const std::string& module) {
    const std::vector shape = tensors.shape_of(module + ".weight");
    const auto rows =
        std::clamp<std::int64_t>(shape.empty() ? 1 : shape[0], 1, std::numeric_limits<int>::max());
    return tensors.table(module, static_cast<int>(rows), columns);
  };
  if (tensors.has(table + ".weight")) return {find(table)};
  std::vector<quant::Weights> shards;
  const auto next = [&] { return fmt::format("{}.shard_{}", table, shards.size()); };
  while (shards.empty() || tensors.has(next() + ".weight")) shards.push_back(find(next()));
  return shards;
}

}  // namespace

ops::NgramTableWeights find_ngram_table(const NgramSpec& spec, const std::string& prefix,
                                        TensorFinder& tensors) {
  ops::NgramTableWeights table{
      .shards = find_shards(prefix + "ngram_embedding", spec.width / spec.heads, tensors),
      .multipliers = tensors.integers(prefix + "layer_multipliers", spec.longest),
      .end_token = spec.end_token};
  std::int64_t rows = 0;
  for (const quant::Weights& shard : table.shards) rows += shard->rows();
  const std::vector sizes = tensors.integers(prefix + "ngram_heads_vocab_sizes", spec.heads);
  const std::vector offsets = tensors.integers(prefix + "ngram_heads_offsets", spec.heads);
  for (int head = 0; head < spec.heads; ++head) {
    if (sizes[head] < 1 || offsets[head] < 0 || sizes[head] > rows - offsets[head]) {
      fail(
          "{}ngram_embedding has {} rows in {} shards, but its head {} takes {} from row {} on; "
          "check that no shard is missing",
          prefix, rows, table.shards.size(), head, sizes[head], offsets[head]);
    }
    table.heads.push_back({offsets[head], sizes[head]});
  }
  return table;
}

}  // namespace chaski::model
