#pragma once

#include <optional>
#include <span>

#include "train/data/example.h"

namespace chaski::train {

/// One rank's share of some examples, as passes.
struct Passes {
  std::vector<Pass> passes;
  /// For each sequence of each pass, the place of its example among those that were chosen.
  std::vector<std::vector<int>> owners;
  // Over all ranks.
  std::int64_t tokens = 0, targets = 0;
};

struct PassLayout {
  int max_tokens;
  int rank, ranks;
};

/// Without a `dropout_key`, the passes have no dropout.
Passes passes_of(const std::vector<Example>& examples, std::span<const int> chosen,
                 PassLayout layout, std::optional<std::uint64_t> dropout_key);

}  // namespace chaski::train
