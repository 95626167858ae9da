#pragma once

#include "model/spec.h"
#include "ops/cache_layout.h"

namespace chaski::model {

/// The one account of a model's KV cache, for devices, the block pool, the plan and `inspect`.
ops::CacheLayout cache_layout_of(const ModelSpec& spec);

/// The same for the state that each sequence has beside it.
ops::StateLayout state_layout_of(const ModelSpec& spec);

inline ops::ConvolutionShape ngram_convolution_of(const ModelSpec& spec, const NgramSpec& ngrams) {
  return {spec.residual_width(), ngrams.taps, ngrams.longest};
}

/// A draft head joins each token to the model's last hidden state before it.
inline ops::HistoryShape draft_history_of(const ModelSpec& spec) {
  return {spec.residual_width(), 1};
}

}  // namespace chaski::model
