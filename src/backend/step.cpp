#include "backend/step.h"

#include <algorithm>
#include <limits>
#include <map>

namespace chaski::backend {

std::vector<std::vector<const Step::Chunk*>> Step::state_waves() const {
  /// The first waves in which a slot may be read, and written.
  struct Ready {
    int to_read = 0, to_write = 0;
  };

  std::vector<std::vector<const Chunk*>> waves;
  std::map<int, Ready> slots;
  for (const Chunk& chunk : chunks) {
    if (chunk.state.slot == kNoState) continue;
    std::vector written = {chunk.state.slot};
    for (const Snapshot& snapshot : snapshots_of(chunk)) written.push_back(snapshot.slot);
    Ready& source = slots[chunk.state.source];
    int wave = source.to_read;
    for (const int slot : written) wave = std::max(wave, slots[slot].to_write);

    source.to_write = std::max(source.to_write, wave + 1);
    for (const int slot : written) slots[slot] = {wave + 1, wave + 1};
    if (wave == std::ssize(waves)) waves.emplace_back();
    waves[wave].push_back(&chunk);
  }
  return waves;
}

std::vector<int> Step::adapter_slots() const {
  std::vector<int> slots;
  if (std::ranges::count(chunks, kNoAdapter, &Chunk::adapter) == std::ssize(chunks)) return slots;
  for (const Chunk& chunk : chunks) slots.insert(slots.end(), chunk.rows, chunk.adapter);
  return slots;
}

std::vector<int> Step::output_adapter_slots() const {
  const std::vector<int> of_rows = adapter_slots();
  std::vector<int> slots(of_rows.empty() ? 0 : outputs.size());
  for (std::size_t index = 0; index < slots.size(); ++index)
    slots[index] = of_rows[outputs[index].row];
  return slots;
}

void Step::adjust(const Output& output, std::span<float> logits) const {
  using Limits = std::numeric_limits<float>;
  for (std::size_t token = 0; output.first_mask_word >= 0 && token < logits.size(); ++token) {
    if ((masks[output.first_mask_word + token / 32] >> token % 32 & 1) == 0)
      logits[token] = -Limits::infinity();
  }
  for (const auto& [token, bias, repetition, penalty] :
       std::span(adjustments).subspan(output.first_adjustment, output.adjustments)) {
    const float biased = logits[token] + bias;
    const float penalised = (biased > 0 ? biased / repetition : biased * repetition) - penalty;
    logits[token] = std::min(penalised, Limits::max());
  }
}

}  // namespace chaski::backend
