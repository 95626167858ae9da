#pragma once

#include <vector>

#include "train/operations/pass.h"

namespace chaski::train {

/// Tokens that attend to each other. A label is what the token before it should predict.
struct Sequence {
  std::vector<TokenId> tokens, labels;

  int size() const { return static_cast<int>(tokens.size()); }
  int targets() const {
    int count = 0;
    for (int i = 1; i < size(); ++i) count += labels[i] != kNoLabel ? 1 : 0;
    return count;
  }
};

/// What a batch counts. It has several sequences if it is a pack, or if its template rewrites
/// earlier turns, so that a later answer needs a prompt of its own.
struct Example {
  std::vector<Sequence> sequences;

  int size() const {
    int tokens = 0;
    for (const Sequence& sequence : sequences) tokens += sequence.size();
    return tokens;
  }
};

}  // namespace chaski::train
