#include "engine/memory_plan.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/units.h"
#include "model/cache_layout.h"
#include "model/lora/stored_adapter.h"

namespace chaski::engine {
namespace {

// With less, a model that starts would be of no use, unless the user asks for just that.
constexpr int kShortestDefaultContext = 256;
// When weights stay in their files, memory is better spent on them than on a longer context.
constexpr int kScarceCacheTokens = 2048;
constexpr int kMaxBlockSize = 4096;
constexpr int kMaxRanks = 256;
constexpr int kMaxAdapters = 256;
constexpr int kMaxDraftTokens = 64;
constexpr int kMaxInt = std::numeric_limits<int>::max();

// However few sequences run, there is room for the snapshots of some conversations.
constexpr int kMinSnapshots = 16;

void check_block_size(const ops::CacheLayout& cache, int block_size) {
  for (const ops::KvShape& store : cache.stores) {
    if (block_size % store.index.run != 0)
      fail(
          "--block-size should be a multiple of {}, the run of this model's sparse attention, not "
          "{}",
          store.index.run, block_size);
  }
}

/// The slots beside the first, which may take `bytes`.
int more_states(std::uint64_t bytes, const MemoryNeeds& needs, const EngineOptions& options) {
  const int sequences = options.max_num_seqs.value_or(kMaxStepRows);
  const int snapshots = options.enable_prefix_caching ? std::max(sequences, kMinSnapshots) : 0;
  return static_cast<int>(std::min<std::uint64_t>(sequences + snapshots - 1, bytes / needs.state));
}

/// With too few slots, a quarter of them stay for snapshots.
int sequences_for(int slots, const EngineOptions& options) {
  return std::min(options.max_num_seqs.value_or(kMaxStepRows),
                  slots - (options.enable_prefix_caching ? slots / 4 : 0));
}

/// For a refusal: the parts of the plan that only some have, each followed by a comma.
std::string other_parts(const MemoryNeeds& needs, std::uint64_t request_bytes) {
  std::string text;
  for (const auto& [bytes, use] : {std::pair(needs.state, "for one sequence's state"),
                                   {request_bytes, "of --request-memory"},
                                   {needs.other_models, "for the server's other models"}}) {
    if (bytes > 0) text += fmt::format("{} {}, ", format_bytes(bytes), use);
  }
  return text;
}

/// An encoder keeps no cache, so its blocks take no memory and never run out.
MemoryPlan plan_encoder(int context, const MemoryNeeds& needs, const EngineOptions& options,
                        const RequestMemory& requests) {
  const std::uint64_t allowed = allowed_bytes(needs, options);
  const std::uint64_t own = needs.weights + needs.working, fixed = own + needs.other_models;
  const std::uint64_t request_bytes = requests.share_of(allowed - std::min(allowed, fixed));
  if (fixed + request_bytes > allowed) {
    fail(
        "the model needs {} ({} of weights, {}and {} to work in), but --gpu-memory-utilization {} "
        "allows {} of the {} available; use a smaller or more quantised model, or lower "
        "--max-model-len",
        format_bytes(fixed + request_bytes), format_bytes(needs.weights),
        other_parts(needs, request_bytes), format_bytes(needs.working),
        options.gpu_memory_utilization, format_bytes(allowed), format_bytes(needs.available));
  }
  const int sequences = options.max_num_seqs.value_or(kMaxStepRows);
  const int rows = options.max_num_batched_tokens.value_or(context);
  return {.context = context,
          .cache_blocks = divide_up(rows, options.block_size) + sequences,
          .usable_context = context,
          .resident_weights = needs.weights,
          .request_memory = request_bytes,
          .sequences = sequences,
          .planned_bytes = own};
}

}  // namespace

void check_sizes(const EngineOptions& options) {
  check_flag("--max-model-len", options.max_model_len, 2, kMaxInt);
  check_flag("--max-num-seqs", options.max_num_seqs, 1, kMaxStepRows);
  check_flag("--max-num-batched-tokens", options.max_num_batched_tokens, 1, kMaxStepRows);
  check_flag("--tensor-parallel-size", options.tensor_parallel_size, 1, kMaxRanks);
  check_flag("--data-parallel-size", options.data_parallel_size, 1,
             kMaxRanks / options.tensor_parallel_size);
  check_flag("data_parallel_rank", options.data_parallel_rank, 0, options.data_parallel_size - 1);
  check_flag("--max-loras", options.max_loras, 1, kMaxAdapters);
  check_flag("--max-lora-rank", options.max_lora_rank, 1, model::kMaxLoraRank);
  if ((options.max_loras || options.max_lora_rank) && !options.enable_lora && options.lora.empty())
    fail("--max-loras and --max-lora-rank need --enable-lora");
  check_flag("--num-speculative-tokens", options.num_speculative_tokens, 1, kMaxDraftTokens);
  check_flag("--block-size", options.block_size, 1, kMaxBlockSize);
  check_flag("--num-gpu-blocks-override", options.num_gpu_blocks_override, 1,
             kMaxInt / options.block_size);
  if (!(options.gpu_memory_utilization > 0 && options.gpu_memory_utilization <= 1)) {
    fail("--gpu-memory-utilization should be above 0 and at most 1, not {}",
         options.gpu_memory_utilization);
  }
}

std::uint64_t allowed_bytes(const MemoryNeeds& needs, const EngineOptions& options) {
  return static_cast<std::uint64_t>(static_cast<double>(needs.available) *
                                    options.gpu_memory_utilization);
}

std::uint64_t cache_bytes_for(const model::ModelSpec& spec, int tokens, const MemoryNeeds& needs,
                              const EngineOptions& options) {
  return needs.cache_per_token * options.block_size *
         cache_layout_of(spec).blocks_for(tokens, options.block_size);
}

std::uint64_t RequestMemory::share_of(std::uint64_t spare) const {
  return std::clamp(spare / 4, least, most);
}

MemoryPlan plan_memory(const model::ModelSpec& spec, const MemoryNeeds& needs,
                       const EngineOptions& options, const RequestMemory& requests) {
  const int context = options.max_model_len.value_or(spec.default_context());
  if (context > spec.longest_context()) {
    fail("--max-model-len {} is more than the {} positions that the model was made for", context,
         spec.longest_context());
  }
  if (spec.is_encoder()) return plan_encoder(context, needs, options, requests);
  const std::uint64_t allowed = allowed_bytes(needs, options);
  const ops::CacheLayout cache = cache_layout_of(spec);
  check_block_size(cache, options.block_size);
  const std::uint64_t working = needs.working + needs.state + needs.other_models;
  const auto blocks_for = [&](int tokens) -> std::uint64_t {
    return cache.blocks_for(tokens, options.block_size);
  };
  const auto tokens_in = [&](std::uint64_t blocks) {
    return cache.tokens_in(static_cast<int>(blocks), options.block_size, context);
  };
  const std::uint64_t block_bytes = needs.cache_per_token * options.block_size;
  const int min_tokens = options.max_model_len.value_or(std::min(context, kShortestDefaultContext));
  const std::uint64_t fewest = options.num_gpu_blocks_override.value_or(blocks_for(min_tokens));
  const std::uint64_t model_bytes = needs.weights + working + fewest * block_bytes;
  const std::uint64_t request_bytes = requests.share_of(allowed - std::min(allowed, model_bytes));
  const std::uint64_t spare = allowed - std::min(allowed, working + request_bytes);
  std::uint64_t resident = needs.weights;
  std::uint64_t room = (spare - std::min(spare, resident)) / block_bytes;

  // A context that the user asks for is refused rather than paid for with such a loss of speed,
  // unless the weights would not fit anyway.
  const bool weights_fit =
      room * options.block_size >=
      std::min<std::uint64_t>(fewest * options.block_size, kShortestDefaultContext);
  if (needs.can_leave_weights && !weights_fit && fewest * block_bytes <= spare) {
    const std::uint64_t ample = blocks_for(kScarceCacheTokens);
    room = std::max(fewest, std::min(ample, spare / 4 / block_bytes));
    // The rest is for the pages of the files. Those of an expert are dropped as soon as it has run.
    const std::uint64_t left = spare - room * block_bytes;
    const bool leaves_only_experts = needs.weights - needs.expert_weights <= left / 8 * 7;
    resident = leaves_only_experts ? left / 8 * 7 : left / 2;
  }
  // Devices number the slots of all groups with an int.
  room = std::min<std::uint64_t>(room, kMaxInt / options.block_size / cache.groups());
  if (fewest > room) {
    const std::string remedy = room == 0
                                   ? "use a smaller or more quantised model, more devices with "
                                     "--tensor-parallel-size, or lower --max-num-batched-tokens"
                               : options.num_gpu_blocks_override
                                   ? fmt::format("lower --num-gpu-blocks-override to {}", room)
                                   : fmt::format("lower --max-model-len to {}", tokens_in(room));
    fail(
        "{} needs {} ({} of weights, {} to work in, {}and {} for a KV cache of {} tokens), but "
        "--gpu-memory-utilization {} allows {} of the {} available; {}",
        options.tensor_parallel_size > 1 ? "each rank" : "the model",
        format_bytes(model_bytes + request_bytes), format_bytes(needs.weights),
        format_bytes(needs.working), other_parts(needs, request_bytes),
        format_bytes(fewest * block_bytes),
        options.num_gpu_blocks_override ? fewest * options.block_size
                                        : round_up(min_tokens, options.block_size),
        options.gpu_memory_utilization, format_bytes(allowed), format_bytes(needs.available),
        remedy);
  }

  const int kept_for_reuse =
      options.enable_prefix_caching ? cache.blocks_behind_windows(options.block_size) : 0;
  const std::uint64_t sequences = options.max_num_seqs.value_or(kMaxStepRows);
  // A pooled sequence ends with its prompt, so only one outlasts a step.
  const std::uint64_t ever_needed = spec.pooling
                                        ? blocks_for(context) + kept_for_reuse + sequences +
                                              blocks_for(options.max_num_batched_tokens.value_or(0))
                                        : sequences * (blocks_for(context) + kept_for_reuse);
  MemoryPlan plan{.context = context,
                  .resident_weights = resident,
                  .request_memory = request_bytes,
                  .sequences = options.max_num_seqs.value_or(kMaxStepRows)};
  if (needs.state > 0) {
    // States may take half of the room, or else all that the KV cache has no use for.
    const std::uint64_t for_cache = options.num_gpu_blocks_override
                                        ? fewest
                                        : std::max(fewest, std::min(room / 2, ever_needed));
    const int more = more_states((room - for_cache) * block_bytes, needs, options);
    room -= divide_up(more * needs.state, block_bytes);
    plan.state_slots = 1 + more;
    plan.sequences = sequences_for(plan.state_slots, options);
  }
  plan.cache_blocks =
      options.num_gpu_blocks_override.value_or(static_cast<int>(std::min(room, ever_needed)));
  const std::int64_t in_use = std::int64_t{plan.sequences} * static_cast<int>(blocks_for(context));
  if (!options.num_gpu_blocks_override && kept_for_reuse > 0)
    plan.spare_blocks = static_cast<int>(std::max<std::int64_t>(plan.cache_blocks - in_use, 0));
  plan.usable_context = tokens_in(plan.cache_blocks);
  plan.planned_bytes =
      resident + needs.working + plan.cache_blocks * block_bytes + plan.state_slots * needs.state;
  return plan;
}

}  // namespace chaski::engine
