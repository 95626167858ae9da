#pragma once

#include "backend/cuda/matmul/dispatcher.h"

namespace chaski::backend::cuda {

/// What a model needs of a card beside its weights. The card need not be there.
class Budget {
 public:
  static constexpr int kLogitRows = 512;

  /// Refuses a model that this back end cannot run.
  Budget(Card card, const model::Model& model);

  BatchLimits advice() const;
  std::uint64_t working_bytes(int rows) const;
  std::uint64_t cache_bytes_per_token() const;
  const MatmulDispatcher::Needs& matmul_needs() const { return needs_; }

 private:
  Card card_;
  model::ModelSpec spec_;
  FloatType type_;
  ops::CacheType cache_type_;
  MatmulDispatcher::Needs needs_;
  std::uint64_t padding_bytes_ = 0;
};

}  // namespace chaski::backend::cuda
