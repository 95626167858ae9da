#include "plan/serving.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "model/cache_layout.h"
#include "model/sharding/shard.h"

namespace chaski::plan {
namespace {

constexpr Lengths kDefaultLengths{1024, 256};
constexpr int kMaxLength = 1 << 24;
constexpr int kMaxRanks = 64;
constexpr int kMaxReplicas = 1 << 20;

void check(const ServingOptions& options) {
  check_flag("--input-len", options.input_len, 1, kMaxLength);
  check_flag("--output-len", options.output_len, 1, kMaxLength);
  check_flag("--tensor-parallel-size", options.tensor_parallel_size, 1, kMaxRanks);
  check_flag("--data-parallel-size", options.data_parallel_size, 1, kMaxReplicas);
  for (const auto& [flag, value] : {std::pair("--request-rate", options.request_rate),
                                    {"--max-ttft-ms", options.limits.ttft_ms},
                                    {"--max-tpot-ms", options.limits.tpot_ms}}) {
    if (value && !(*value > 0 && *value <= 1e9))
      fail("{} should be above 0 and at most 1e9, not {}", flag, *value);
  }
  if (options.request_rate && options.data_parallel_size)
    fail("--request-rate decides the replicas, so leave out --data-parallel-size");
}

/// Also settles the context.
Lengths lengths_for(const model::ModelSpec& spec, const ServingOptions& options,
                    std::optional<int>& context) {
  const int room = context.value_or(spec.default_context());
  const int output = options.output_len.value_or(std::max(
      1,
      std::min(kDefaultLengths.output, options.input_len ? room - *options.input_len : room / 2)));
  const int input =
      options.input_len.value_or(std::max(1, std::min(kDefaultLengths.input, room - output)));
  if (!context) context = options.input_len || options.output_len ? input + output : room;
  if (input + output > std::min(*context, spec.longest_context())) {
    fail("--input-len {} and --output-len {} are more than the context of {}", input, output,
         std::min(*context, spec.longest_context()));
  }
  if (*context > spec.longest_context())
    fail("--max-model-len {} is more than the {} positions that the model was made for", *context,
         spec.longest_context());
  return {input, output};
}

std::vector<int> ranks_to_try(const model::ModelSpec& spec, const Device& device,
                              const ServingOptions& options) {
  if (device.is_local()) {
    if (options.tensor_parallel_size > 1)
      fail("--device local plans for one CPU or card; name the card to plan for several");
    return {1};
  }
  if (options.tensor_parallel_size) return {*options.tensor_parallel_size};
  std::vector<int> sizes = possible_ranks(spec);
  std::erase_if(sizes, [](int size) { return size > kMaxRanks; });
  return sizes;
}

/// The default of `serve --request-memory`.
std::uint64_t request_bytes(const model::ModelSpec& spec, const engine::MemoryNeeds& needs,
                            const EngineOptions& options) {
  using engine::RequestMemory;
  const std::uint64_t allowed = allowed_bytes(needs, options);
  const std::uint64_t model = needs.weights + needs.working + needs.state +
                              cache_bytes_for(spec, *options.max_model_len, needs, options);
  return RequestMemory{RequestMemory::kMinDefault, RequestMemory::kMaxDefault}.share_of(
      allowed - std::min(allowed, model));
}

/// Empty if one sequence of the whole context fits.
std::string shortfall_of(const model::ModelSpec& spec, const engine::MemoryNeeds& needs,
                         const EngineOptions& options) {
  const std::uint64_t allowed = allowed_bytes(needs, options);
  const std::uint64_t cache = cache_bytes_for(spec, *options.max_model_len, needs, options);
  const std::uint64_t fixed = needs.weights + needs.working + needs.state;
  if (fixed + cache <= allowed) return "";
  const std::uint64_t blocks =
      (allowed - std::min(allowed, fixed)) / (needs.cache_per_token * options.block_size);
  return fmt::format(
      "a card needs {} of weights + {} to work in{} + {} of cache for {} tokens, which is {} more "
      "than the {} allowed{}",
      format_bytes(needs.weights), format_bytes(needs.working),
      needs.state > 0 ? fmt::format(" + {} of state", format_bytes(needs.state)) : "",
      format_bytes(cache), *options.max_model_len, format_bytes(fixed + cache - allowed),
      format_bytes(allowed),
      blocks > 0
          ? fmt::format("; --max-model-len {} would fit",
                        cache_layout_of(spec).tokens_in(static_cast<int>(blocks),
                                                        options.block_size, *options.max_model_len))
          : "");
}

std::string cache_basis(const ServingPlan& plan, const model::Model& share,
                        std::uint64_t cache_tokens) {
  const engine::MemoryNeeds& needs = plan.profile.needs;
  std::string basis = fmt::format("{} tokens × {} in {}", cache_tokens,
                                  format_bytes(needs.cache_per_token), name_of(share.cache_type));
  const int length = plan.lengths.input + plan.lengths.output;
  const std::uint64_t own =
      cache_bytes_for(share.spec, length, needs, plan.engine) / needs.cache_per_token;
  if (std::cmp_greater_equal(own, length)) return basis;
  return fmt::format("{}; with windows, a sequence of {} takes the room of {}", basis, length, own);
}

MemoryBreakdown breakdown_of(const ServingPlan& plan, const model::Model& share,
                             std::uint64_t cache_tokens) {
  const DeviceProfile& profile = plan.profile;
  const auto [input, output] = plan.lengths;
  int rows = profile.sizes.rows;
  // A CPU's memory is taken only when it is first written.
  if (profile.is_cpu) {
    rows = static_cast<int>(std::min<std::int64_t>(rows, std::int64_t{1} * plan.sequences * input));
    const int block_size = plan.engine.block_size;
    cache_tokens = std::uint64_t{1} * plan.sequences * block_size *
                   cache_layout_of(share.spec).blocks_for(input + output, block_size);
  }
  const model::Footprint cost = footprint_of(share.spec, share.weights, share.cache_type);
  const double parameters = static_cast<double>(cost.parameters);
  const std::string active = cost.experts == 0
                                 ? ""
                                 : fmt::format(", of which a token uses {:.3g} billion",
                                               static_cast<double>(cost.active_parameters) / 1e9);
  return {{{"weights", profile.needs.weights,
            fmt::format("{:.3g} billion parameters × {:.3g} bits{}", parameters / 1e9,
                        8 * cost.weight_bytes / parameters, active)},
           {"kv_cache", cache_tokens * profile.needs.cache_per_token,
            cache_basis(plan, share, cache_tokens)},
           {"working", profile.touched_bytes(rows, plan.sequences),
            fmt::format("for steps of {} tokens", rows)},
           {"runtime", profile.runtime_bytes,
            profile.is_cpu ? "the program and its tokenizer" : "the driver"}}};
}

MemoryBreakdown::Part states_of(const ServingPlan& plan, int slots) {
  // On a CPU a slot takes memory once it is written, and a request leaves about two snapshots.
  constexpr int kSlotsOfARequest = 3;
  if (plan.profile.is_cpu) slots = std::min(slots, kSlotsOfARequest * plan.sequences);
  const std::uint64_t bytes = plan.profile.needs.state;
  return {"states", slots * bytes,
          fmt::format("({} + {}) × {}", counted(plan.sequences, "sequence"),
                      counted(slots - plan.sequences, "snapshot"), format_bytes(bytes))};
}

/// Throws DoesNotFit.
ServingPlan plan_layout(const model::Model& model, const Device& device,
                        const EngineOptions& engine, Lengths lengths,
                        const ServingOptions& options) {
  model::Model share = shard_of(model, 0, engine.tensor_parallel_size);
  ServingPlan plan{
      .engine = engine, .profile = profile_on(device, share, engine), .lengths = lengths};
  const DeviceProfile& profile = plan.profile;
  if (!profile.is_cpu) share = for_card(std::move(share));
  engine::MemoryNeeds needs = profile.needs;
  // On a CPU, the server's requests are in the same memory as the model.
  if (profile.is_cpu) needs.working += request_bytes(share.spec, profile.needs, engine);
  if (const std::string shortfall = shortfall_of(share.spec, needs, engine); !shortfall.empty())
    throw DoesNotFit(shortfall);

  EngineOptions sized = engine;
  sized.max_num_seqs = profile.sizes.sequences;
  const engine::MemoryPlan memory = plan_memory(share.spec, needs, sized);
  const std::uint64_t room = allowed_bytes(needs, engine) - needs.weights - needs.working -
                             memory.state_slots * needs.state;
  plan.fitting_sequences = static_cast<int>(std::min<std::uint64_t>(
      room / cache_bytes_for(share.spec, lengths.input + lengths.output, profile.needs, engine),
      std::numeric_limits<int>::max()));
  if (needs.state > 0)
    plan.fitting_sequences = std::min(
        plan.fitting_sequences,
        memory.sequences < profile.sizes.sequences ? memory.sequences : memory.state_slots);
  plan.sequences = std::min({plan.fitting_sequences, profile.sizes.sequences, profile.sizes.rows});
  plan.breakdown = breakdown_of(
      plan, share,
      std::uint64_t{1} * (memory.cache_blocks - memory.spare_blocks) * engine.block_size);
  if (needs.state > 0)
    plan.breakdown.parts.insert(plan.breakdown.parts.begin() + 2,
                                states_of(plan, memory.state_slots));

  plan.efficiencies = profile.is_cpu ? Efficiencies::of_cpus() : Efficiencies::of_gpus();
  if (device.gemm_share) plan.efficiencies.gemm = *device.gemm_share;
  // This machine's GPU is measured by the very loops that those shares stand for.
  if (device.is_local() && !profile.is_cpu)
    plan.efficiencies.bandwidth = plan.efficiencies.gemm = plan.efficiencies.fp8 = 1;
  plan.efficiencies.change(options.efficiency);
  plan.peaks = profile.peaks();
  const Roofline roofline(share, plan.peaks, plan.efficiencies, lengths, profile.sizes.rows);
  plan.is_upper_bound = roofline.lacks_a_figure();
  plan.first_token = roofline.first_token(0);
  plan.lone_step = roofline.decoding(1);
  if (const model::ExpertsSpec* experts = share.spec.experts())
    plan.touched_experts = model::touched_experts(experts->routing, plan.sequences);
  plan.saturated_step = roofline.steady(plan.sequences);
  plan.asked = options;
  constexpr int kCurvePoints = 12;
  for (int count = 1; count < plan.sequences; count += divide_up(plan.sequences, kCurvePoints))
    plan.step_seconds.emplace_back(count, roofline.steady(count).total());
  plan.step_seconds.emplace_back(plan.sequences, plan.saturated_step.total());
  if (!options.limits.any() && !options.request_rate) return plan;

  plan.load = highest_load(roofline, plan.sequences, options.limits);
  if (!plan.load) {
    throw DoesNotFit(
        fmt::format("even a lone request misses the limits, with {:.0f} ms to its first token and "
                    "{:.1f} ms to each later one",
                    1e3 * plan.first_token.total(), 1e3 * plan.lone_step.total()));
  }
  plan.load->requests_per_second *= plan.efficiencies.online;
  if (options.request_rate) {
    const double replicas = std::ceil(*options.request_rate / plan.load->requests_per_second);
    if (replicas > kMaxReplicas)
      throw DoesNotFit(fmt::format("the rate takes {:.0f} replicas", replicas));
    plan.engine.data_parallel_size = static_cast<int>(replicas);
  }
  return plan;
}

}  // namespace

std::string_view ServingPlan::bound() const {
  const auto [bandwidth, arithmetic, link, latency] = saturated_step;
  if (link > std::max(bandwidth, arithmetic)) return "link";
  if (arithmetic > bandwidth) return "arithmetic";
  return sequences == fitting_sequences ? "cache" : "bandwidth";
}

ServingPlan plan_serving(const model::Model& model, const Device& device, EngineOptions engine,
                         const ServingOptions& options) {
  check(options);
  engine::check_sizes(engine);
  const Lengths lengths = lengths_for(model.spec, options, engine.max_model_len);
  engine.data_parallel_size = options.data_parallel_size.value_or(1);
  std::optional<ServingPlan> best;
  std::vector<std::string> rejections;
  for (const int ranks : ranks_to_try(model.spec, device, options)) {
    if (best && (!options.request_rate || ranks >= best->cards())) break;
    engine.tensor_parallel_size = ranks;
    try {
      ServingPlan plan = plan_layout(model, device, engine, lengths, options);
      plan.rejections = rejections;
      rejections.push_back(fmt::format("{} a replica: the rate takes {}", counted(ranks, "card"),
                                       counted(plan.cards(), "card")));
      if (!best || plan.cards() < best->cards()) best = std::move(plan);
    } catch (const DoesNotFit& reason) {
      rejections.push_back(fmt::format("{}: {}", counted(ranks, "card"), reason.what()));
    }
  }
  if (best) return *best;
  throw DoesNotFit(fmt::format(
      "no layout serves it; on {}. Try {}--quantization fp8 or w4a16, --kv-cache-dtype int8, a "
      "shorter context, or another device",
      rejections.back(), options.tensor_parallel_size ? "another --tensor-parallel-size, " : ""));
}

}  // namespace chaski::plan
