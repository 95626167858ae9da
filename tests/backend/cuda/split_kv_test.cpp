#include "backend/cuda/runtime/step_records.h"
#include "base/units.h"
#include "both_devices.h"

namespace chaski::backend::cuda {
namespace {

/// Each sequence verifies a draft, so that it has up to `most` of the rows.
Step decoding(int rows, std::uint64_t key, int most) {
  Step step;
  for (int row = 0; row < rows; ++row) {
    const auto position =
        static_cast<int>(random_bits(key, row) % (4 << random_bits(key, ~row) % 15));
    if (row % most == 0)
      step.chunks.push_back({.first_row = row,
                             .rows = std::min(most, rows - row),
                             .position = position,
                             .state = {row, row}});
    step.tokens.push_back(row);
    step.outputs.push_back({.row = row, .top_logprobs = position % 3 - 1});
    step.blocks.resize(std::max<std::size_t>(step.blocks.size(), position / 16 + 2));
  }
  return step;
}

auto layout_of(const StepRecords& records) {
  return std::tuple(records.outputs, records.attention, records.waves, records.slots, records.tasks,
                    records.tail);
}

TEST(SplitKv, EveryDecodingStepFitsTheGraphOfItsBucketOnAnyCard) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const int kv_heads = 1 << seed % 6;
    const ops::Heads heads{kv_heads * std::array{1, 4, 7, 71}[seed / 6 % 4], kv_heads, 128};
    const SplitKvPlanner planner(
        heads, ops::kNoWindow,
        {1 + static_cast<int>(random_bits(seed, 0) % 1200), 1 + static_cast<int>(seed % 5)});
    const int sequences = 1 + static_cast<int>(random_bits(seed, 1) % (2 << seed % 9));
    const Step step = decoding(sequences, seed, 1 + static_cast<int>(seed % 7 % 4));

    const std::vector<WorkItem> items = planner.cut(step, true).decode;
    ASSERT_LE(std::ssize(items), planner.max_decoding_items(bucket_of(sequences)));
    int queries = 0;
    for (int index = 0; index < std::ssize(items); ++index) {
      ASSERT_TRUE(items[index].splits == 1 || index < planner.max_split_items());
      if (items[index].split == 0) queries += items[index].queries;
    }
    EXPECT_EQ(queries, sequences * heads.group());
    const StepLimits limits{.block_size = 16, .draft_tokens = 3};
    EXPECT_EQ(
        layout_of(StepRecords(step, 9, {&planner, 1}, limits)),
        layout_of(StepRecords(decoding(bucket_of(sequences), ~seed, 1), 9, {&planner, 1}, limits)));
  }
}

}  // namespace
}  // namespace chaski::backend::cuda
