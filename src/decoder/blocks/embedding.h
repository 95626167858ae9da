#pragma once

#include "decoder/pass.h"
#include "decoder/workspace.h"
#include "model/weights.h"

namespace chaski::decoder {

/// Starts the residual stream from the step's tokens.
class Embedding {
 public:
  Embedding(const Workspace& workspace, const model::ModelWeights& weights, Progress& progress)
      : spec_(workspace.spec()),
        one_stream_(workspace.normed()),
        table_(workspace.device().upload(
            weights.embedding,
            weights.head || spec_.pooling ? backend::MatrixUse::Lookup : backend::MatrixUse::Matmul,
            progress)),
        positions_(upload_table(workspace, weights.position_embedding, progress)),
        types_(upload_table(workspace, weights.type_embedding, progress)),
        norm_(workspace.upload(weights.embedding_norm)) {}

  /// Each stream starts from the token's embedding.
  void forward(const Pass& pass, View hidden) const {  // [row][streams × hidden]
    if (spec_.streams == 1) return look_up(pass, hidden);
    look_up(pass, pass.view(one_stream_));
    for (int stream = 0; stream < spec_.streams; ++stream)
      pass.ops.write_columns(pass.view(one_stream_), stream * spec_.hidden, hidden);
  }

  /// hidden = norm(scale × table[token] + positions[position] + types[token's type])
  void look_up(const Pass& pass, View hidden) const {  // [row][hidden]
    pass.ops.embed(*table_, {spec_.first_own_token(), spec_.own_tokens()}, hidden);
    if (spec_.ranks > 1) pass.ops.sum_over_ranks(hidden);
    if (spec_.embedding_scale != 1) pass.ops.scale(spec_.embedding_scale, hidden);
    if (positions_) pass.ops.add_position_embeddings(*positions_, types_.get(), hidden);
    if (norm_) pass.ops.norm(hidden, *norm_, hidden);
  }

  const backend::Matrix& table() const { return *table_; }

 private:
  static std::unique_ptr<backend::Matrix> upload_table(
      const Workspace& workspace, const std::optional<ops::LinearWeights>& table,
      Progress& progress) {
    return table ? workspace.device().upload(*table, backend::MatrixUse::Lookup, progress)
                 : nullptr;
  }

  const model::ModelSpec& spec_;
  backend::Buffer& one_stream_;
  std::unique_ptr<backend::Matrix> table_, positions_, types_;
  Norm norm_;
};

}  // namespace chaski::decoder
