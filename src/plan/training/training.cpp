#include "plan/training/training.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "base/log.h"
#include "base/units.h"
#include "plan/training/local_training.h"

namespace chaski::plan {
namespace {

using Object = nlohmann::ordered_json;

constexpr int kMaxCards = 4096;
constexpr int kDefaultCutoff = 2048;
// PyTorch's allocator loses some memory to fragments, and batches vary.
constexpr double kComfortableShare = 0.8;

struct Layout {
  int nodes, cards_per_node, zero_stage;
  MemoryBreakdown breakdown;

  int cards() const { return nodes * cards_per_node; }
  std::string shape() const { return fmt::format("{} × {}", nodes, cards_per_node); }
  std::string text() const {
    return fmt::format("{} × {}, ZeRO stage {}", counted(nodes, "node"),
                       counted(cards_per_node, "card"), zero_stage);
  }
  Object json() const {
    Object facts = {{"cards", cards()},
                    {"nodes", nodes},
                    {"cards_per_node", cards_per_node},
                    {"tensor_parallel_size", 1},
                    {"zero_stage", zero_stage}};
    for (const MemoryBreakdown::Part& part : breakdown.parts)
      facts["bytes_per_card"][part.name] = part.bytes;
    facts["peak_memory_bytes"] = breakdown.total();
    return facts;
  }
};

struct Search {
  std::optional<Layout> found;
  std::optional<Layout> too_small;  ///< the last before it, at its best
};

TrainingJob job_for(const model::Model& model, const TrainingOptions& options) {
  const auto or_else = [](const std::string& choice, const char* usual) {
    return choice.empty() ? usual : choice;
  };
  check_choice("--method", or_else(options.method, "lora"), {"lora", "full", "sft"});
  check_choice("--offload", or_else(options.offload, "none"), {"none", "optimizer", "all"});
  check_choice("--recompute", or_else(options.recompute, "layers"), {"layers", "none"});
  check_flag("--cutoff-len", options.cutoff_len, 1, 1 << 22);
  check_flag("--batch-size", options.batch_size, 1, 1 << 10);
  check_flag("--lora-rank", options.lora_rank, 1, 1 << 12);
  check_flag("--zero-stage", options.zero_stage, 0, 3);
  check_flag("--cards-per-node", options.cards_per_node, 1, 128);
  TrainingJob job{.is_lora = or_else(options.method, "lora") == "lora",
                  .tokens = std::int64_t{1} * options.cutoff_len.value_or(kDefaultCutoff) *
                            options.batch_size.value_or(1),
                  .recomputes = options.recompute != "none",
                  .offloads_optimizer = options.offload == "optimizer" || options.offload == "all",
                  .offloads_weights = options.offload == "all",
                  .float_bytes = float_type_named(model.options.dtype) == FloatType::F32 ? 4 : 2};
  if (!job.is_lora &&
      (options.lora_rank || !options.lora_target.empty() || options.quantization_bit))
    fail("--lora-rank, --lora-target and --quantization-bit are for --method lora");
  if (options.quantization_bit)
    check_choice("--quantization-bit", std::to_string(*options.quantization_bit), {"4", "8"});
  job.quantization_bit = options.quantization_bit.value_or(0);
  job.lora_rank = options.lora_rank.value_or(job.lora_rank);
  if (!options.lora_target.empty()) job.lora_targets = options.lora_target;
  return job;
}

std::vector<int> stages_for(const TrainingJob& job, std::optional<int> wanted) {
  const int lowest = job.offloads_weights ? 3 : job.offloads_optimizer ? 2 : 0;
  if (wanted && *wanted < lowest) fail("that --offload needs --zero-stage {} or higher", lowest);
  // LLaMA-Factory shares out a base of 4 bits, and refuses one of 8.
  const int highest = job.quantization_bit == 8 ? 2 : 3;
  if (wanted.value_or(lowest) > highest)
    fail("--quantization-bit 8 does not work at ZeRO stage 3; use 4 bits");
  return wanted ? std::vector{*wanted} : quant::Range{lowest, highest + 1 - lowest}.members();
}

/// Powers of two inside a node, and then whole nodes.
Search min_cards(const TrainingMemory& memory, const std::vector<int>& stages, int node,
                 std::uint64_t room) {
  Search search;
  for (int cards = 1; cards <= kMaxCards;
       cards = cards < node ? std::min(2 * cards, node) : cards + node) {
    std::optional<Layout> least;
    for (const int stage : stages) {
      const Layout layout{divide_up(cards, node), std::min(cards, node), stage,
                          memory.breakdown(cards, stage)};
      if (layout.breakdown.total() <= room) return {layout, search.too_small};
      if (!least || layout.breakdown.total() < least->breakdown.total()) least = layout;
    }
    search.too_small = least;
  }
  return search;
}

std::string shortfall_of(const Layout& layout, std::uint64_t room) {
  return fmt::format("{}, needs {} a card, which is {} too much", layout.text(),
                     format_bytes(layout.breakdown.total()),
                     format_bytes(layout.breakdown.total() - room));
}

std::string remedies_for(const TrainingJob& job, const std::vector<int>& stages) {
  return fmt::format("{}{}{}{}a lower --cutoff-len or --batch-size, or a larger device",
                     stages.back() < 3 && job.quantization_bit != 8 ? "--zero-stage 3, " : "",
                     job.recomputes ? "" : "--recompute layers, ",
                     job.is_lora ? "" : "--method lora, ",
                     job.is_lora && job.quantization_bit != 4 ? "--quantization-bit 4, " : "");
}

std::string method_of(const TrainingJob& job) {
  if (job.quantization_bit > 0) return fmt::format("{}-bit QLoRA", job.quantization_bit);
  return job.is_lora ? "LoRA" : "full training";
}

}  // namespace

Answer plan_training(const std::string& name, const model::Model& model, const Device& device,
                     const TrainingOptions& options) {
  const TrainingJob job = job_for(model, options);
  if (device.is_local()) {
    if (options.zero_stage > 0 || options.cards_per_node || job.offloads_optimizer)
      log_warning(
          "chaski train has no ZeRO stages, offloading or cards; to plan those, name a card with "
          "--device");
    return plan_local_training(name, model, job, options.cutoff_len.value_or(kDefaultCutoff));
  }
  const std::vector<int> stages = stages_for(job, options.zero_stage);
  const TrainingMemory memory(model, job);
  const std::uint64_t room = device.memory;
  const int node = options.cards_per_node.value_or(8);
  const auto [least, too_small] = min_cards(memory, stages, node, room);
  if (!least)
    throw DoesNotFit(fmt::format("no layout fits: even {}. Try {}", shortfall_of(*too_small, room),
                                 remedies_for(job, stages)));
  const std::optional<Layout> roomy =
      min_cards(memory, stages, node, static_cast<std::uint64_t>(room * kComfortableShare)).found;

  std::string text = fmt::format(
      "{} on {} ({}): {} of {} parameters, {} tokens a card\n\nEstimated minimum: {}\n{}", name,
      device.name, format_bytes(room), method_of(job), memory.trained_parameters(), job.tokens,
      least->text(), least->breakdown.text());
  if (too_small)
    text += fmt::format("\nToo small: {}\n{}", shortfall_of(*too_small, room),
                        too_small->breakdown.text());
  text += fmt::format("\nComfortable, within {:.0f}% of a card: {}\n", 100 * kComfortableShare,
                      roomy ? fmt::format("{}, with {} a card", roomy->text(),
                                          format_bytes(roomy->breakdown.total()))
                            : "none");
  if (memory.host_bytes() > 0)
    text += fmt::format("The hosts need {} together.\n", format_bytes(memory.host_bytes()));

  Object facts = {
      {"model", name},
      {"device", device.name},
      {"estimate", true},
      {"method", options.method.empty() ? "lora" : options.method},
      {"quantization_bit", job.quantization_bit > 0 ? Object(job.quantization_bit) : Object()}};
  facts.update(least->json());
  facts.update({{"trained_parameters", memory.trained_parameters()},
                {"card_bytes", room},
                {"host_bytes", memory.host_bytes()},
                {"too_small", too_small ? too_small->json() : Object()},
                {"comfortable", roomy ? roomy->json() : Object()}});
  return {.model = name,
          .device = device.name,
          .text = text,
          .json = ordered_json_text(facts),
          .cells = {{"cards", std::to_string(least->cards())},
                    {"nodes × cards", least->shape()},
                    {"ZeRO stage", std::to_string(least->zero_stage)},
                    {"memory a card", format_bytes(least->breakdown.total())},
                    {"comfortable", roomy ? roomy->shape() : "none"}},
          .bars = {{"The fewest cards", least->cards()}},
          .headline = fmt::format("at least {}, for {} with {} tokens on each card.", least->text(),
                                  method_of(job), job.tokens),
          .memory = least->breakdown};
}

}  // namespace chaski::plan
