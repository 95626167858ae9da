#pragma once

#include <span>
#include <vector>

#include "backend/cuda/kernel_args.h"
#include "backend/ops.h"

namespace chaski::backend::cuda {

/// Cuts a step's attention into items for the card's multiprocessors.
class SplitKvPlanner {
 public:
  struct WorkItems {
    std::vector<WorkItem> decode;  ///< the split ones come first
    std::vector<WorkItem> prefill;
  };

  /// All `layers` have the same heads.
  SplitKvPlanner(std::span<const AttentionParams> layers, int multiprocessors);

  /// The longest of each kind come first, so that none is left to run alone at the end.
  WorkItems cut(const Step& step) const;

  int max_split_items() const { return filling_items_; }
  /// In a step of that many rows, each of another sequence.
  int max_decoding_items(int rows) const;

 private:
  int tiles_of(const WorkItem& item) const;
  std::vector<WorkItem> split(const std::vector<WorkItem>& whole) const;

  int group_;
  int prefill_queries_;
  int widest_window_;
  int filling_items_;  ///< as many decode items as keep the card's memory busy
};

}  // namespace chaski::backend::cuda
