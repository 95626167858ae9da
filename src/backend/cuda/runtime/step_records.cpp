#include "backend/cuda/runtime/step_records.h"

#include <algorithm>
#include <bit>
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

}  // namespace

int bucket_of(int rows) {
  if (rows <= FewTokenMatmul::kMaxRows)
    return rows == 0 ? 0 : static_cast<int>(std::bit_ceil(1U * rows));
  return round_up(rows, rows <= 256 ? 16 : rows <= 1024 ? 32 : 128);
}

StepRecords::StepRecords(const Step& step, int vocabulary, const SplitKvPlanner& planner,
                         int block_size)
    : is_regular(std::ssize(step.chunks) == step.rows() &&
                 std::ssize(step.outputs) == step.rows() &&
                 std::ranges::none_of(step.outputs, &Step::Output::keep_logits)),
      rows(bucket_of(step.rows())),
      outputs(bucket_of(static_cast<int>(step.outputs.size()))) {
  // A row of padding is the token 0, and is never cached.
  std::vector<TokenId> all_tokens = step.tokens;
  all_tokens.resize(rows);
  std::vector<int> all_positions(rows);
  std::vector<int> all_slots(step.cache_groups * rows, RopeAndCache::kNoSlot);
  for (const Step::Chunk& chunk : step.chunks) {
    for (int row = chunk.first_row; row < chunk.first_row + chunk.rows; ++row) {
      const int position = all_positions[row] = chunk.position + row - chunk.first_row;
      for (int group = 0; group < step.cache_groups; ++group)
        all_slots[group * rows + row] = step.slot_of(chunk, position, group, block_size);
    }
  }
  tokens = append(bytes, all_tokens);
  positions = append(bytes, all_positions);
  slots = append(bytes, all_slots);

  const auto first_mask_word =
      static_cast<int>(std::span(step.adjustments).size_bytes() / sizeof(int));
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

  std::vector<int> of_rows = step.adapter_slots();
  has_adapters = !of_rows.empty();
  std::vector<int> of_outputs = step.output_adapter_slots();
  of_outputs.resize(has_adapters ? outputs : 0, Step::kNoAdapter);
  of_rows.resize(has_adapters ? rows : 0, Step::kNoAdapter);
  row_adapters = append(bytes, of_rows);
  output_adapters = append(bytes, of_outputs);

  SplitKvPlanner::WorkItems items = planner.cut(step);
  for (std::vector<WorkItem>* kind : {&items.decode, &items.prefill}) {
    for (WorkItem& item : *kind)
      item.first_block += first_mask_word + static_cast<int>(step.masks.size());
  }
  if (is_regular) items.decode.resize(planner.max_decoding_items(rows));
  decode_items = static_cast<int>(items.decode.size());
  prefill_items = static_cast<int>(items.prefill.size());
  has_splits = is_regular || (decode_items > 0 && items.decode[0].splits > 1);
  decode = append(bytes, items.decode);
  prefill = append(bytes, items.prefill);

  tail = append(bytes, sorted_adjustments(step));
  append(bytes, step.masks);
  append(bytes, step.blocks);
  copies = append(bytes, step.copies);
}

}  // namespace chaski::backend::cuda
