#include "backend/cuda/runtime/step_records.h"
#include "base/units.h"
#include "both_devices.h"

namespace chaski::backend::cuda {
namespace {

Step decoding(int sequences, std::uint64_t key) {
  Step step;
  for (int row = 0; row < sequences; ++row) {
    const auto position =
        static_cast<int>(random_bits(key, row) % (4 << random_bits(key, ~row) % 15));
    step.chunks.push_back({row, 1, position, 0});
    step.tokens.push_back(row);
    step.outputs.push_back({.row = row, .top_logprobs = position % 3 - 1});
    step.blocks.resize(std::max<std::size_t>(step.blocks.size(), position / 16 + 1));
  }
  return step;
}

auto layout_of(const StepRecords& records) {
  return std::tuple(records.outputs, records.decode_items, records.prefill_items,
                    records.has_splits, records.slots, records.tasks, records.decode, records.tail);
}

TEST(SplitKv, EveryDecodingStepFitsTheGraphOfItsBucketOnAnyCard) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const int kv_heads = 1 << seed % 6;
    const ops::Heads heads{kv_heads * std::array{1, 4, 7, 71}[seed / 6 % 4], kv_heads, 128};
    const SplitKvPlanner planner(std::array{testing::attention_with(heads)},
                                 1 + static_cast<int>(random_bits(seed, 0) % 160));
    const int sequences = 1 + static_cast<int>(random_bits(seed, 1) % (2 << seed % 9));
    const Step step = decoding(sequences, seed);

    const std::vector<WorkItem> items = planner.cut(step).decode;
    ASSERT_LE(std::ssize(items), planner.max_decoding_items(bucket_of(sequences)));
    int queries = 0;
    for (int index = 0; index < std::ssize(items); ++index) {
      ASSERT_TRUE(items[index].splits == 1 || index < planner.max_split_items());
      if (items[index].split == 0) queries += items[index].queries;
    }
    EXPECT_EQ(queries, sequences * heads.group());
    EXPECT_EQ(layout_of(StepRecords(step, 9, planner, 16)),
              layout_of(StepRecords(decoding(bucket_of(sequences), ~seed), 9, planner, 16)));
  }
}

}  // namespace
}  // namespace chaski::backend::cuda
