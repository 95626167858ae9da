#include "backend/cuda/attention/attention.h"

#include <algorithm>

namespace chaski::backend::cuda {
namespace {

LayerCache shape_of(const model::ModelSpec& spec, ops::CacheType type, std::size_t slots = 0) {
  return {nullptr, slots, round_up(spec.head_size, has_scales(type) ? 2 * kRun : kRun), type};
}

std::uint64_t partial_bytes(const model::ModelSpec& spec, int width,
                            const SplitKvPlanner& planner) {
  return sizeof(float) * planner.max_split_items() * spec.kv_heads * Attend::kDecodeQueries *
         Attend::partial_floats(width);
}

}  // namespace

PagedAttention::PagedAttention(Gpu& gpu, const model::ModelSpec& spec,
                               std::span<const float> frequencies, FloatType type,
                               const StepLimits& limits, Cache cache)
    : spec_(spec),
      heads_{spec.heads, spec.kv_heads, spec.head_size},
      block_size_(limits.block_size),
      shape_(shape_of(spec, cache.type, std::size_t{1} * cache.blocks * limits.block_size)),
      fixed_scales_(std::move(cache.fixed_scales)),
      pairs_(static_cast<int>(frequencies.size())),
      planner_(spec, gpu.card().multiprocessors),
      frequencies_(gpu, frequencies),
      slopes_(gpu, spec.alibi_slopes()),
      queries_(gpu, bucket_of(limits.rows), spec.heads * shape_.width, type),
      partials_(gpu.allocate(partial_bytes(spec, shape_.width, planner_))),
      cache_(gpu.allocate(shape_.slots * bytes_per_token(spec, shape_.type))) {
  fixed_scales_.resize(spec.layers);
}

std::uint64_t PagedAttention::bytes_per_token(const model::ModelSpec& spec, ops::CacheType type) {
  return std::uint64_t{1} * spec.layers * spec.kv_heads * shape_of(spec, type).slot_bytes();
}

std::uint64_t PagedAttention::bytes_for(const Card& card, const model::ModelSpec& spec,
                                        ops::CacheType type, int max_rows) {
  const int width = shape_of(spec, type).width;
  return DeviceRows::bytes_for(max_rows, spec.heads * width, FloatType::F16) +
         partial_bytes(spec, width, SplitKvPlanner(spec, card.multiprocessors));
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
          spec_.layers * spec_.kv_heads,
          shape_.slots * slot_bytes,
          block_size_ * slot_bytes};
}

void PagedAttention::rope_and_cache(Launcher& launcher, int layer, const Rows& qkv) const {
  launcher.launch(RopeAndCache{.rows = records_->rows,
                               .positions = transfers_->record<int>(records_->positions),
                               .slots = transfers_->record<int>(records_->slots),
                               .frequencies = frequencies_.data(),
                               .pairs = pairs_,
                               .amplitude = static_cast<float>(spec_.rope.amplitude),
                               .heads = heads_,
                               .qkv = qkv,
                               .queries = queries_.rows,
                               .cache = cache_of(layer),
                               .key_scale = fixed_scales_[layer].key,
                               .value_scale = fixed_scales_[layer].value});
}

void PagedAttention::attend(Launcher& launcher, int layer, const Rows& out,
                            const Fp8Rows& rounded) const {
  const auto over = [&](bool is_prefill, int count) {
    return Attend{
        .is_prefill = is_prefill,
        .item_count = count,
        .items = transfers_->record<WorkItem>(is_prefill ? records_->prefill : records_->decode),
        .blocks = transfers_->record<int>(records_->tail),
        .block_size = block_size_,
        .heads = heads_,
        .window = spec_.window_of(layer),
        .slopes = slopes_.data(),
        .queries = queries_.rows,
        .out = out,
        .cache = cache_of(layer),
        .partials = reinterpret_cast<float*>(partials_.get()),
        .rounded = rounded};
  };
  if (records_->prefill_items > 0) launcher.launch(over(true, records_->prefill_items));
  if (records_->decode_items > 0) launcher.launch(over(false, records_->decode_items));
  if (records_->has_splits)
    launcher.launch(
        JoinSplits{over(false, std::min(records_->decode_items, planner_.max_split_items()))});
}

LayerCache PagedAttention::cache_of(int layer) const {
  LayerCache own = shape_;
  own.data = cache_.get() + layer * shape_.slots * spec_.kv_heads * shape_.slot_bytes();
  return own;
}

}  // namespace chaski::backend::cuda
