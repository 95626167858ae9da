#include "backend/cuda/attention/split_kv.h"

#include <algorithm>
#include <functional>

#include "base/units.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kMaxSplits = 64;  // one block joins them, one after another

}  // namespace

SplitKvPlanner::SplitKvPlanner(ops::Heads heads, int widest_window, Occupancy occupancy)
    : group_(heads.group()),
      prefill_queries_(Attend::prefill_queries(heads.size)),
      widest_window_(widest_window),
      tiles_at_once_(occupancy.tiles_at_once),
      filling_items_(divide_up(occupancy.blocks, heads.kv)) {}

SplitKvPlanner::WorkItems SplitKvPlanner::cut(const Step& step, bool only_decodes) const {
  WorkItems items;
  for (const Step::Chunk& chunk : step.chunks) {
    const int queries = chunk.rows * group_;
    const bool is_prefill = !only_decodes && chunk.rows > 1 && queries > Attend::kDecodeQueries;
    const int size = is_prefill ? prefill_queries_ : Attend::kDecodeQueries;
    for (int first = 0; first < queries; first += size) {
      (is_prefill ? items.prefill : items.decode)
          .push_back({chunk.first_row, chunk.position, chunk.first_block, first,
                      std::min(size, queries - first)});
    }
  }
  for (std::vector<WorkItem>* kind : {&items.decode, &items.prefill})
    std::ranges::stable_sort(*kind, std::greater(),
                             [&](const WorkItem& item) { return tiles_of(item); });
  items.decode = split(items.decode);
  return items;
}

int SplitKvPlanner::max_decoding_items(int rows) const {
  const int whole = rows * divide_up(group_, Attend::kDecodeQueries);
  return std::min(whole + filling_items_, whole * kMaxSplits);
}

int SplitKvPlanner::tiles_of(const WorkItem& item) const {
  const int keys = item.position + divide_up(item.first_query + item.queries, group_);
  return divide_up(std::min(keys, widest_window_), Attend::kDecodeKeys);
}

/// An item is split if it has several times a fair share of all the keys.
std::vector<WorkItem> SplitKvPlanner::split(const std::vector<WorkItem>& whole) const {
  std::int64_t tiles = 0;
  for (const WorkItem& item : whole) tiles += tiles_of(item);
  const std::int64_t share =
      std::max<std::int64_t>(divide_up<std::int64_t>(tiles, filling_items_), tiles_at_once_);
  std::vector<WorkItem> items;
  for (WorkItem item : whole) {
    item.splits = static_cast<int>(std::clamp<std::int64_t>(tiles_of(item) / share, 1, kMaxSplits));
    for (; item.split < item.splits; ++item.split) items.push_back(item);
  }
  return items;
}

}  // namespace chaski::backend::cuda
