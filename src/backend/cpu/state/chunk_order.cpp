#include "backend/cpu/state/chunk_order.h"

#include <algorithm>
#include <map>

namespace chaski::backend::cpu {

void ChunkOrder::begin(const Step& step) {
  /// The first waves in which a slot may be read, and written.
  struct Ready {
    int to_read = 0, to_write = 0;
  };

  step_ = &step;
  waves_.clear();
  std::map<int, Ready> slots;
  for (const Step::Chunk& chunk : step.chunks) {
    if (chunk.state.slot == Step::kNoState) continue;
    std::vector written = {chunk.state.slot};
    for (const Step::Snapshot& snapshot : step.snapshots_of(chunk))
      written.push_back(snapshot.slot);
    Ready& source = slots[chunk.state.source];
    int wave = source.to_read;
    for (const int slot : written) wave = std::max(wave, slots[slot].to_write);

    source.to_write = std::max(source.to_write, wave + 1);
    for (const int slot : written) slots[slot] = {wave + 1, wave + 1};
    if (wave == std::ssize(waves_)) waves_.emplace_back();
    waves_[wave].push_back(&chunk);
  }
}

}  // namespace chaski::backend::cpu
