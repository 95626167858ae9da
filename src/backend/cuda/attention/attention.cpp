#include "backend/cuda/attention/attention.h"

#include <algorithm>

namespace chaski::backend::cuda {
namespace {

/// With no memory.
KvStore store_for(int head_size, ops::CacheType type, std::size_t slots = 0) {
  return {nullptr, slots, round_up(head_size, has_scales(type) ? 2 * kRun : kRun), type};
}

int query_columns(const Workload& workload) {
  int columns = 0;
  for (const AttentionParams& layer : workload.attention)
    columns = std::max(
        columns, layer.heads.queries * store_for(layer.heads.size, workload.cache_type).width);
  return columns;
}

std::uint64_t partial_bytes(const Card& card, const Workload& workload) {
  std::uint64_t floats = 0;
  for (const AttentionParams& layer : workload.attention) {
    const int blocks =
        round_up(SplitKvPlanner::kMaxResidentBlocks * card.multiprocessors, layer.heads.kv);
    const int width = store_for(layer.heads.size, workload.cache_type).width;
    floats = std::max(
        floats, std::uint64_t{1} * blocks * Attend::kDecodeQueries * Attend::partial_floats(width));
  }
  return sizeof(float) * floats;
}

SplitKvPlanner planner_for(Gpu& gpu, const Workload& workload, ops::Heads heads) {
  int widest_window = 0;
  for (const AttentionParams& layer : workload.attention)
    widest_window = std::max(widest_window, layer.heads == heads ? layer.window : 0);
  const Attend decode{.heads = heads,
                      .queries = {.type = workload.dtype},
                      .cache = store_for(heads.size, workload.cache_type)};
  const int resident =
      std::clamp(gpu.resident_blocks(decode), 1, SplitKvPlanner::kMaxResidentBlocks);
  const bool has_warps =
      has_scales(workload.cache_type) && heads.size <= Attend::kLargestByteDecodeHead;
  return {heads,
          widest_window,
          {resident * gpu.card().multiprocessors, has_warps ? Attend::kByteDecodeWarps : 1}};
}

std::vector<std::uint32_t> bits_of(const std::vector<float>& values) {
  std::vector<std::uint32_t> bits(values.size());
  std::ranges::transform(values, bits.begin(),
                         [](float value) { return std::bit_cast<std::uint32_t>(value); });
  return bits;
}

}  // namespace

PagedAttention::PagedAttention(Gpu& gpu, const Workload& workload, const StepLimits& limits,
                               int cache_blocks)
    : groups_(workload.cache.groups()),
      block_size_(limits.block_size),
      shapes_(workload.cache.stores),
      queries_(gpu, bucket_of(limits.rows), query_columns(workload), workload.dtype),
      partials_(gpu.allocate(partial_bytes(gpu.card(), workload))),
      cache_(gpu.allocate(cache_bytes_per_token(workload) * cache_blocks * block_size_)) {
  for (const AttentionParams& layer : workload.attention) {
    sinks_.try_emplace(bits_of(layer.sinks), gpu, layer.sinks);
    if (std::ranges::count(kinds_, layer.heads) > 0) continue;
    kinds_.push_back(layer.heads);
    planners_.push_back(planner_for(gpu, workload, layer.heads));
  }
  const std::size_t slots = std::size_t{1} * cache_blocks * groups_ * block_size_;
  for (std::byte* next = cache_.get(); const ops::KvShape& shape : shapes_) {
    KvStore& store = stores_.emplace_back(store_for(shape.head_size, workload.cache_type, slots));
    store.data = next;
    next = store.at(shape.heads, 0);
  }
}

std::uint64_t PagedAttention::cache_bytes_per_token(const Workload& workload) {
  std::uint64_t bytes = 0;
  // Index keys are only planned for.
  for (const ops::KvShape& shape : workload.cache.stores) {
    bytes += shape.heads * store_for(shape.head_size, workload.cache_type).slot_bytes() +
             shape.index_bytes(workload.cache_type);
  }
  return bytes * workload.cache.groups();
}

std::uint64_t PagedAttention::bytes_for(const Card& card, const Workload& workload, int max_rows) {
  return DeviceRows::bytes_for(max_rows, query_columns(workload), FloatType::F16) +
         partial_bytes(card, workload);
}

void PagedAttention::begin(const StepRecords& records, const Transfers& transfers) {
  records_ = &records;
  transfers_ = &transfers;
}

std::vector<CopyBlocks> PagedAttention::block_copies(int count) const {
  std::vector<CopyBlocks> copies;
  for (std::size_t index = 0; index < stores_.size(); ++index) {
    const KvStore& store = stores_[index];
    const std::size_t slot_bytes = store.slot_bytes();
    if (index == 0 || shapes_[index] != shapes_[index - 1]) {
      copies.push_back({count, transfers_->record<Step::BlockCopy>(records_->copies), store.data, 0,
                        store.slots * slot_bytes, block_size_ * slot_bytes});
    }
    copies.back().planes += shapes_[index].heads;
  }
  return copies;
}

void PagedAttention::rope_and_cache(Launcher& launcher, const Layer& layer, const Rows& qkv) const {
  const int* slots = transfers_->record<int>(records_->slots);
  launcher.launch(RopeAndCache{.rows = records_->rows,
                               .positions = transfers_->record<int>(records_->positions),
                               .slots = slots + layer.cache.place.group * records_->rows,
                               .frequencies = layer.positions.frequencies.data(),
                               .pairs = layer.positions.pairs,
                               .amplitude = layer.positions.amplitude,
                               .query_scaling = layer.positions.query_scaling,
                               .heads = layer.params.heads,
                               .qkv = qkv,
                               .queries = queries_.rows,
                               .cache = stores_[layer.cache.place.store],
                               .key_scale = layer.cache.scales.key,
                               .value_scale = layer.cache.scales.value,
                               .only_queries = layer.cache.is_borrowed});
}

void PagedAttention::attend(Launcher& launcher, const Layer& layer, const Rows& out,
                            const Fp8Rows& rounded) const {
  const auto kind = std::ranges::find(kinds_, layer.params.heads) - kinds_.begin();
  const StepRecords::Attention& items = records_->attention[kind];
  const auto over = [&](bool is_prefill, int count) {
    return Attend{.is_prefill = is_prefill,
                  .item_count = count,
                  .items = transfers_->record<WorkItem>(is_prefill ? items.prefill : items.decode),
                  .blocks = transfers_->record<int>(records_->tail) + layer.cache.place.group,
                  .block_stride = groups_,
                  .block_size = block_size_,
                  .heads = layer.params.heads,
                  .window = layer.params.window,
                  .scale = layer.params.scale,
                  .softcap = layer.params.softcap,
                  .origin = layer.params.origin,
                  .slopes = layer.positions.slopes.data(),
                  .sinks = sinks_of(layer.params),
                  .queries = queries_.rows,
                  .out = out,
                  .cache = stores_[layer.cache.place.store],
                  .partials = reinterpret_cast<float*>(partials_.get()),
                  .rounded = rounded};
  };
  if (items.prefill_items > 0) launcher.launch(over(true, items.prefill_items));
  if (items.decode_items > 0) launcher.launch(over(false, items.decode_items));
  if (items.has_splits)
    launcher.launch(
        JoinSplits{over(false, std::min(items.decode_items, planners_[kind].max_split_items()))});
}

const float* PagedAttention::sinks_of(const AttentionParams& params) const {
  return sinks_.at(bits_of(params.sinks)).data();
}

}  // namespace chaski::backend::cuda
