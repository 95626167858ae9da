#pragma once

#include <memory>

#include "decoder/blocks/head.h"
#include "decoder/layer.h"

namespace chaski::decoder {

/// The checkpoint's own head for drafts (MTP). Its row for a position joins that position's token
/// to the hidden state before it, so its KV cache depends on the same tokens as the model's does.
class DraftHead {
 public:
  /// `embedding` and `head` are the model's, and must outlive this.
  DraftHead(Workspace& workspace, const model::DraftHeadWeights& weights,
            const Embedding& embedding, const Head& head, Progress& progress);

  /// Caches the keys and values of the rows of the model's step, from the end of its residual
  /// stream.
  void follow(Pass pass, View hidden) const;

  /// Guesses the token after each of the step's. Its own hidden state then stands in for the
  /// model's.
  void guess(const Pass& pass) const;

 private:
  /// stream = projection(norm(embedding)) + projection(norm(stream)), for each stream.
  void join(const Pass& pass, View streams) const;

  const Workspace& workspace_;
  const Embedding& embedding_;
  const Head& head_;
  backend::Buffer& streams_;
  std::unique_ptr<backend::History> earlier_hidden_;
  Norm embedding_norm_, hidden_norm_;
  Linear embedding_projection_, hidden_projection_;
  Layer layer_;
  BlockInput head_input_;
};

}  // namespace chaski::decoder
