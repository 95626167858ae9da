#include "backend/cuda/attention/attention.h"

#include <algorithm>

namespace chaski::backend::cuda {
namespace {

const ops::Heads& heads_of(const Workload& workload) {
  return workload.attention[0].heads;
}

KvStore shape_of(const Workload& workload, std::size_t slots = 0) {
  const ops::CacheType type = workload.cache_type;
  return {nullptr, slots, round_up(heads_of(workload).size, has_scales(type) ? 2 * kRun : kRun),
          type};
}

std::uint64_t partial_bytes(const Workload& workload, const SplitKvPlanner& planner) {
  return sizeof(float) * planner.max_split_items() * heads_of(workload).kv *
         Attend::kDecodeQueries * Attend::partial_floats(shape_of(workload).width);
}

}  // namespace

PagedAttention::PagedAttention(Gpu& gpu, const Workload& workload, const StepLimits& limits,
                               int cache_blocks)
    : kv_heads_(heads_of(workload).kv),
      stores_(static_cast<int>(workload.cache.stores.size())),
      groups_(workload.cache.groups()),
      block_size_(limits.block_size),
      shape_(shape_of(workload, std::size_t{1} * cache_blocks * groups_ * block_size_)),
      planner_(workload.attention, gpu.card().multiprocessors),
      queries_(gpu, bucket_of(limits.rows), heads_of(workload).queries * shape_.width,
               workload.dtype),
      partials_(gpu.allocate(partial_bytes(workload, planner_))),
      cache_(gpu.allocate(cache_bytes_per_token(workload) * cache_blocks * block_size_)) {}

std::uint64_t PagedAttention::cache_bytes_per_token(const Workload& workload) {
  const ops::CacheLayout& cache = workload.cache;
  // Index keys are only planned for.
  return cache.stores.size() * cache.groups() *
         (heads_of(workload).kv * shape_of(workload).slot_bytes() +
          cache.stores[0].index_bytes(workload.cache_type));
}

std::uint64_t PagedAttention::bytes_for(const Card& card, const Workload& workload, int max_rows) {
  return DeviceRows::bytes_for(max_rows, heads_of(workload).queries * shape_of(workload).width,
                               FloatType::F16) +
         partial_bytes(workload, SplitKvPlanner(workload.attention, card.multiprocessors));
}

void PagedAttention::begin(const StepRecords& records, const Transfers& transfers) {
  records_ = &records;
  transfers_ = &transfers;
}

CopyBlocks PagedAttention::block_copies(int count) const {
  const std::size_t slot_bytes = shape_.slot_bytes();
  return {count,
          transfers_->record<Step::BlockCopy>(records_->copies),
          cache_.get(),
          stores_ * kv_heads_,
          shape_.slots * slot_bytes,
          block_size_ * slot_bytes};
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
                               .cache = store_of(layer),
                               .key_scale = layer.cache.scales.key,
                               .value_scale = layer.cache.scales.value});
}

void PagedAttention::attend(Launcher& launcher, const Layer& layer, const Rows& out,
                            const Fp8Rows& rounded) const {
  const auto over = [&](bool is_prefill, int count) {
    return Attend{
        .is_prefill = is_prefill,
        .item_count = count,
        .items = transfers_->record<WorkItem>(is_prefill ? records_->prefill : records_->decode),
        .blocks = transfers_->record<int>(records_->tail) + layer.cache.place.group,
        .block_stride = groups_,
        .block_size = block_size_,
        .heads = layer.params.heads,
        .window = layer.params.window,
        .scale = layer.params.scale,
        .slopes = layer.positions.slopes.data(),
        .queries = queries_.rows,
        .out = out,
        .cache = store_of(layer),
        .partials = reinterpret_cast<float*>(partials_.get()),
        .rounded = rounded};
  };
  if (records_->prefill_items > 0) launcher.launch(over(true, records_->prefill_items));
  if (records_->decode_items > 0) launcher.launch(over(false, records_->decode_items));
  if (records_->has_splits)
    launcher.launch(
        JoinSplits{over(false, std::min(records_->decode_items, planner_.max_split_items()))});
}

KvStore PagedAttention::store_of(const Layer& layer) const {
  KvStore own = shape_;
  own.data =
      cache_.get() + layer.cache.place.store * shape_.slots * kv_heads_ * shape_.slot_bytes();
  return own;
}

}  // namespace chaski::backend::cuda
