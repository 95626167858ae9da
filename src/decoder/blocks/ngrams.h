#pragma once

#include <memory>

#include "decoder/linear.h"
#include "model/cache_layout.h"

namespace chaski::decoder {

/// Adds the embeddings of the n-grams that end in each token to the streams, as in Qwen4.
class NgramBlock {
 public:
  NgramBlock(const LayerSource& layer, const model::NgramSpec& spec,
             const model::NgramWeights& weights)
      : workspace_(layer.workspace),
        table_(workspace_.device().open_ngram_table(weights.table)),
        convolution_(workspace_.device().upload_convolution(
            ngram_convolution_of(workspace_.spec(), spec), weights.convolution)),
        key_(layer, model::Part::NgramKey, workspace_.buffer(Use::Ngrams, spec.width)),
        value_(layer, model::Part::NgramValue, workspace_.buffer(Use::Ngrams, spec.width)),
        key_norm_(workspace_.upload(weights.key_norm)),
        query_norm_(workspace_.upload(weights.query_norm)),
        convolution_norm_(workspace_.upload(weights.convolution_norm)) {}

  /// hidden += u + silu(convolution(norm(u))), where u is value(e), gated in each stream by
  /// norm(key(e)) · norm(hidden).
  void add_to(const Pass& pass, View hidden) const {  // [row][streams × hidden]
    const int streams = workspace_.spec().streams, width = workspace_.spec().residual_width();
    const View embedded = key_.input(pass);             // [row][heads × head width]
    const View value = pass.view(workspace_.normed());  // [row][hidden]
    const View keys = pass.view(workspace_.buffer(Use::StreamMix, width));
    const View normed = pass.view(workspace_.buffer(Use::NormedStreams, width));
    pass.ops.embed_ngrams(*table_, pass.view(workspace_.buffer(Use::NgramTokens, 1)), embedded);
    key_.forward(pass, embedded, keys);
    value_.forward(pass, embedded, value);
    pass.ops.norm_streams(keys, *key_norm_, streams, keys);
    pass.ops.norm_streams(hidden, *query_norm_, streams, normed);
    pass.ops.gate_value(normed, value, keys);

    const View gated = keys;
    pass.ops.norm_streams(gated, *convolution_norm_, streams, normed);
    pass.ops.add_convolved(*convolution_, normed, gated);
    pass.ops.add(gated, 1, hidden);
  }

 private:
  const Workspace& workspace_;
  std::unique_ptr<backend::NgramTable> table_;
  std::unique_ptr<backend::Convolution> convolution_;
  Linear key_, value_;
  Norm key_norm_, query_norm_, convolution_norm_;
};

}  // namespace chaski::decoder
