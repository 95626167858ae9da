#pragma once

#include <memory>

#include "decoder/linear.h"

namespace chaski::decoder {

/// The queries and keys by which block-sparse attention chooses the positions that a token sees.
class AttentionIndex {
 public:
  AttentionIndex(const LayerSource& layer, const ops::IndexShape& shape)
      : buffer_(layer.workspace.buffer(Use::Index, shape.query_width() + shape.size)),
        projection_(layer, model::Part::Index, layer.workspace.normed()),
        query_norm_(layer.workspace.upload(layer.weights.index_query_norm)),
        indexer_(layer.workspace.device().upload_indexer(
            shape, layer.weights.index_key_norm.value_or(ops::NormWeights()),
            layer.workspace.spec().norm_epsilon)) {}

  View rows(const Pass& pass) const { return pass.view(buffer_); }

  /// Leaves the queries in `rows`, and caches the keys.
  void forward(const Pass& pass, View x, const backend::AttentionParams& params,
               const backend::PositionTables& positions, const backend::CacheView& cache) const {
    const View index = rows(pass);  // [row][(index heads + 1) × index size]
    projection_.forward(pass, x, index);
    pass.ops.norm_runs(*query_norm_, 0, params.index.heads, index);
    pass.ops.cache_index_keys(params, positions, cache, *indexer_, index);
  }

 private:
  backend::Buffer& buffer_;
  Linear projection_;
  Norm query_norm_;
  std::unique_ptr<backend::Indexer> indexer_;
};

}  // namespace chaski::decoder
