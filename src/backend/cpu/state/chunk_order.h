#pragma once

#include <vector>

#include "backend/step.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

/// Runs a step's chunks side by side, with the result that they would have one after another. A
/// chunk may start from a snapshot that an earlier one takes, or write to a slot that one reads.
class ChunkOrder {
 public:
  /// `step` must last until the next call.
  void begin(const Step& step) {
    step_ = &step;
    waves_ = step.state_waves();
  }
  const Step& step() const { return *step_; }

  /// Calls `visit(chunk, part, thread)` for each chunk and each part below `parts`.
  void for_each(ThreadPool& pool, int parts, const auto& visit) const {
    for (const std::vector<const Step::Chunk*>& wave : waves_) {
      pool.for_each(static_cast<int>(wave.size()) * parts, [&](int index, int thread) {
        visit(*wave[index / parts], index % parts, thread);
      });
    }
  }

 private:
  const Step* step_ = nullptr;
  std::vector<std::vector<const Step::Chunk*>> waves_;
};

}  // namespace chaski::backend::cpu
