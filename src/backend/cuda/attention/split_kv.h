#pragma once

#include <vector>

#include "backend/cuda/attention/attention_args.h"
#include "backend/ops.h"

namespace chaski::backend::cuda {

/// Cuts a step's attention into items for the card's multiprocessors.
class SplitKvPlanner {
 public:
  /// More decoding blocks than this on a multiprocessor would read no faster.
  static constexpr int kMaxResidentBlocks = 8;

  struct WorkItems {
    std::vector<WorkItem> decode;  ///< the split ones come first
    std::vector<WorkItem> prefill;
  };

  /// What the card makes of the decoding kernel.
  struct Occupancy {
    int blocks;             ///< that it holds at once
    int tiles_at_once = 1;  ///< of keys, in one block
  };

  /// For the layers that have these heads.
  SplitKvPlanner(ops::Heads heads, int widest_window, Occupancy occupancy);

  /// The longest of each kind come first, so that none is left to run alone at the end.
  WorkItems cut(const Step& step, bool only_decodes) const;

  int max_split_items() const { return filling_items_; }
  /// In a step of that many rows that only decodes.
  int max_decoding_items(int rows) const;

 private:
  int tiles_of(const WorkItem& item) const;
  std::vector<WorkItem> split(const std::vector<WorkItem>& whole) const;

  int group_;
  int prefill_queries_;
  int widest_window_;
  int tiles_at_once_;
  int filling_items_;  ///< as many decode items as keep the card's memory busy
};

}  // namespace chaski::backend::cuda
