#include "backend/cuda/runtime/step_records.h"

#include <algorithm>
#include <bit>
#include <map>
#include <span>

#include "base/units.h"

namespace chaski::backend::cuda {
namespace {

/// Returns where they start.
template <typename T>
std::size_t append(std::vector<std::byte>& bytes, const std::vector<T>& records) {
  const std::size_t offset = round_up(bytes.size(), alignof(T));
  bytes.resize(offset + records.size() * sizeof(T));
  std::ranges::copy(std::as_bytes(std::span(records)), bytes.data() + offset);
  return offset;
}

/// A token's adjustments become neighbours, in their order, so that one thread applies them.
std::vector<Step::Adjustment> sorted_adjustments(const Step& step) {
  std::vector<Step::Adjustment> sorted = step.adjustments;
  for (const Step::Output& output : step.outputs) {
    const auto own = std::span(sorted).subspan(output.first_adjustment, output.adjustments);
    if (!std::ranges::is_sorted(own, {}, &Step::Adjustment::token))
      std::ranges::stable_sort(own, {}, &Step::Adjustment::token);
  }
  return sorted;
}

/// `count` tiles, which have each row that has an adapter.
std::vector<AdapterTile> adapter_tiles(const std::vector<int>& slots, int count) {
  std::vector<AdapterTile> tiles;
  std::map<int, std::size_t> open_tiles;  // by slot
  for (int row = 0; row < std::ssize(slots); ++row) {
    if (slots[row] == Step::kNoAdapter) continue;
    const auto [entry, is_new] = open_tiles.emplace(slots[row], tiles.size());
    AdapterTile& tile = is_new ? tiles.emplace_back(AdapterTile{slots[row]}) : tiles[entry->second];
    tile.rows[tile.count++] = row;
    if (tile.count == AdapterTile::kRows) open_tiles.erase(entry);
  }
  tiles.resize(count);
  return tiles;
}

/// `first_table` is where the block tables start in the tail.
StepRecords::Attention append_items(std::vector<std::byte>& bytes, const Step& step,
                                    const SplitKvPlanner& planner, bool is_regular,
                                    int first_table) {
  auto [decode, prefill] = planner.cut(step, is_regular);
  for (std::vector<WorkItem>* kind : {&decode, &prefill}) {
    for (WorkItem& item : *kind) item.first_block += first_table;
  }
  if (is_regular) decode.resize(planner.max_decoding_items(bucket_of(step.rows())));
  return {static_cast<int>(decode.size()), static_cast<int>(prefill.size()),
          is_regular || (!decode.empty() && decode[0].splits > 1), append(bytes, decode),
          append(bytes, prefill)};
}

}  // namespace

int bucket_of(int rows) {
  if (rows <= FewTokenMatmul::kMaxRows)
    return rows == 0 ? 0 : static_cast<int>(std::bit_ceil(1U * rows));
  return round_up(rows, rows <= 256 ? 16 : rows <= 1024 ? 32 : 128);
}

StepRecords::StepRecords(const Step& step, int vocabulary, std::span<const SplitKvPlanner> planners,
                         const StepLimits& limits)
    : rows(bucket_of(step.rows())), outputs(bucket_of(static_cast<int>(step.outputs.size()))) {
  const std::vector<std::vector<const Step::Chunk*>> state_waves = step.state_waves();
  is_regular = std::ssize(step.outputs) == step.rows() && state_waves.size() <= 1 &&
               std::ranges::none_of(step.outputs, &Step::Output::keep_logits) &&
               std::ranges::all_of(step.chunks, [&](const Step::Chunk& chunk) {
                 return chunk.rows <= 1 + limits.draft_tokens;
               });
  counts = append(bytes, std::vector{step.rows(), static_cast<int>(step.outputs.size())});

  // A row of padding is the token 0, and is never cached.
  std::vector<TokenId> all_tokens = step.tokens;
  all_tokens.resize(rows);
  std::vector<int> all_positions(rows);
  std::vector<int> all_slots(step.cache_groups * rows, RopeAndCache::kNoSlot);
  for (const Step::Chunk& chunk : step.chunks) {
    for (int row = chunk.first_row; row < chunk.first_row + chunk.rows; ++row) {
      const int position = all_positions[row] = chunk.position + row - chunk.first_row;
      for (int group = 0; group < step.cache_groups; ++group)
        all_slots[group * rows + row] = step.slot_of(chunk, position, group, limits.block_size);
    }
  }
  tokens = append(bytes, all_tokens);
  positions = append(bytes, all_positions);
  slots = append(bytes, all_slots);

  const std::size_t adjustment_bytes = std::span(step.adjustments).size_bytes();
  const auto first_mask_word =
      static_cast<int>((adjustment_bytes + std::span(step.snapshots).size_bytes()) / sizeof(int));
  std::vector<int> sources(outputs);
  std::vector<SampleTask> all_tasks(outputs, {.output = {.token = 0}});
  for (int index = 0; Step::Output output : step.outputs) {
    if (output.first_mask_word != Step::Output::kNoMask) output.first_mask_word += first_mask_word;
    output.top_logprobs = std::min(output.top_logprobs, vocabulary);
    sources[index] = output.row;
    all_tasks[index++] = {output, tops};
    tops += std::max(output.top_logprobs, 0);
  }
  output_rows = append(bytes, sources);
  tasks = append(bytes, all_tasks);

  const std::vector<int> of_rows = step.adapter_slots();
  has_adapters = !of_rows.empty();
  const auto append_tiles = [&](const std::vector<int>& own_slots, int padded_rows) {
    return append(
        bytes, adapter_tiles(own_slots,
                             has_adapters ? max_adapter_tiles(padded_rows, limits.adapters) : 0));
  };
  row_adapters = append_tiles(of_rows, rows);
  output_adapters = append_tiles(step.output_adapter_slots(), outputs);

  for (const SplitKvPlanner& planner : planners) {
    attention.push_back(append_items(bytes, step, planner, is_regular,
                                     first_mask_word + static_cast<int>(step.masks.size())));
  }
  for (const std::vector<const Step::Chunk*>& wave : state_waves) {
    std::vector<Step::Chunk> chunks;
    for (const Step::Chunk* chunk : wave)
      chunks.emplace_back(*chunk).state.first_snapshot +=
          static_cast<int>(adjustment_bytes / sizeof(Step::Snapshot));
    if (is_regular) chunks.resize(rows);
    waves.push_back({static_cast<int>(chunks.size()), append(bytes, chunks)});
  }

  tail = append(bytes, sorted_adjustments(step));
  append(bytes, step.snapshots);
  append(bytes, step.masks);
  append(bytes, step.blocks);
  copies = append(bytes, step.copies);
}

}  // namespace chaski::backend::cuda
