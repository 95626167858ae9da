#include "backend/cuda/attention.h"

#include <algorithm>

namespace chaski::backend::cuda {
namespace {

int width_of(const model::ModelSpec& spec) {
  return round_up(spec.head_size, kRun);
}

std::uint64_t partial_bytes(const model::ModelSpec& spec, const PieceCutter& cutter) {
  return sizeof(float) * cutter.most_split_pieces() * spec.kv_heads * Attend::kNarrowQueries *
         Attend::partial_floats(width_of(spec));
}

}  // namespace

PagedAttention::PagedAttention(Gpu& gpu, const model::ModelSpec& spec,
                               std::span<const float> frequencies, FloatType type,
                               const StepLimits& limits, int cache_blocks)
    : spec_(spec),
      heads_{spec.heads, spec.kv_heads, spec.head_size},
      block_size_(limits.block_size),
      slots_(std::size_t{1} * cache_blocks * limits.block_size),
      pairs_(static_cast<int>(frequencies.size())),
      cutter_(spec, gpu.card().multiprocessors),
      frequencies_(gpu, frequencies),
      slopes_(gpu, spec.alibi_slopes()),
      queries_(gpu, bucket_of(limits.rows), spec.heads * width_of(spec), type),
      partials_(gpu.allocate(partial_bytes(spec, cutter_))),
      cache_(gpu.allocate(slots_ * bytes_per_token(spec))) {}

std::uint64_t PagedAttention::bytes_per_token(const model::ModelSpec& spec) {
  return 2 * sizeof(Half) * spec.layers * spec.kv_heads * width_of(spec);
}

std::uint64_t PagedAttention::bytes_for(const Card& card, const model::ModelSpec& spec,
                                        int most_rows) {
  return DeviceRows::bytes_for(most_rows, spec.heads * width_of(spec), FloatType::F16) +
         partial_bytes(spec, PieceCutter(spec, card.multiprocessors));
}

void PagedAttention::begin(const StepRecords& records, const Transfers& transfers) {
  records_ = &records;
  transfers_ = &transfers;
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
                               .cache = cache_of(layer)});
}

void PagedAttention::attend(Launcher& launcher, int layer, const Rows& out) const {
  const auto over = [&](bool is_wide, int count) {
    return Attend{.is_wide = is_wide,
                  .piece_count = count,
                  .pieces = transfers_->record<Piece>(is_wide ? records_->wide : records_->narrow),
                  .blocks = transfers_->record<int>(records_->tail),
                  .block_size = block_size_,
                  .heads = heads_,
                  .window = spec_.window_of(layer),
                  .slopes = slopes_.data(),
                  .queries = queries_.rows,
                  .out = out,
                  .cache = cache_of(layer),
                  .partials = reinterpret_cast<float*>(partials_.get())};
  };
  if (records_->wide_pieces > 0) launcher.launch(over(true, records_->wide_pieces));
  if (records_->narrow_pieces > 0) launcher.launch(over(false, records_->narrow_pieces));
  if (records_->has_splits)
    launcher.launch(
        JoinSplits{over(false, std::min(records_->narrow_pieces, cutter_.most_split_pieces()))});
}

LayerCache PagedAttention::cache_of(int layer) const {
  return {cache_.get() + layer * slots_ * (bytes_per_token(spec_) / spec_.layers), slots_,
          width_of(spec_)};
}

}  // namespace chaski::backend::cuda
