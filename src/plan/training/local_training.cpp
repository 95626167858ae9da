#include "plan/training/local_training.h"

#include <limits>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "base/stopwatch.h"
#include "base/system/host_limits.h"
#include "train/compute/matmul.h"
#include "train/memory.h"

namespace chaski::plan {
namespace {

// The program, and its tokenizer.
constexpr std::uint64_t kProgramBytes = 40 << 20, kBytesPerTokenKind = 400;
/// Of an update's time. The rest unpacks weights and takes each value by itself.
constexpr double kMatmulShare = 0.85;

/// Multiply-adds a second.
double matmul_rate(const backend::cpu::Kernels& kernels, ThreadPool& threads,
                   train::Precision precision) {
  constexpr int kSize = 1024, kRounds = 4;
  train::Workspace workspace(kernels, &threads, {kSize, threads.size(), true});
  const train::Rows factor = workspace.matrix(kSize, kSize),
                    product = workspace.matrix(kSize, kSize);
  for (int row = 0; row < kSize; ++row) std::ranges::fill(factor.row(row), 1.0F);
  double seconds = std::numeric_limits<double>::max();
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch time;
    matmul(workspace, factor, transposed(factor), product, train::Write::Replace, precision);
    seconds = std::min(seconds, time.seconds());
  }
  return 1.0 * kSize * kSize * kSize / seconds;
}

train::Method method_for(const model::Model& model, const model::TensorNames& names,
                         const TrainingJob& job) {
  try {
    if (!job.is_lora) return train::full_method(model);
    return train::lora_method(model, names, {.rank = job.lora_rank, .targets = job.lora_targets});
  } catch (const Error& error) {
    throw DoesNotFit(error.what());
  }
}

}  // namespace

Answer plan_local_training(const std::string& name, const model::Model& shape,
                           const TrainingJob& job, int cutoff_len) {
  // The trainer keeps frozen weights as they are stored, whatever its own precision.
  ModelOptions options = shape.options;
  options.dtype = "auto";
  if (job.quantization_bit > 0) options.quantization = fmt::format("w{}a16", job.quantization_bit);
  const model::Model model = model::open_shape(options);
  const model::TensorNames names = train::names_for_training(model, !job.is_lora);
  const backend::cpu::Kernels& kernels = backend::cpu::choose_kernels("auto");
  ThreadPool threads(usable_cores());
  const int tokens = train::pass_tokens(cutoff_len, job.tokens);
  const std::uint64_t room = available_memory();
  const train::MemoryPlan plan =
      train::plan_memory(model, names, method_for(model, names, job), kernels,
                         {tokens, threads.size(), job.float_bytes < 4}, cutoff_len,
                         {.room = room, .keeps_all_layers = !job.recomputes});
  const std::string trained = fmt::format("8 bytes × {}", plan.trained_parameters);
  const MemoryBreakdown memory{
      {{"weights", plan.frozen_bytes, "frozen, as they are held"},
       {"trained", plan.parameter_bytes, trained + ", with their gradients"},
       {"optimizer", plan.moment_bytes, trained},
       {"activations", plan.activation_bytes,
        fmt::format("of {} tokens; {} of {} layers keep theirs", tokens, plan.kept_layers,
                    model.spec.layer_count())},
       {"runtime", kProgramBytes + kBytesPerTokenKind * model.spec.vocabulary,
        "the program and its tokenizer"}}};
  if (memory.total() > room)
    throw DoesNotFit(
        fmt::format("chaski train needs {}, and {} is available. Try {}a lower --cutoff-len, or "
                    "name a card with --device",
                    format_bytes(memory.total()), format_bytes(room),
                    !job.is_lora                ? "--method lora, "
                    : job.quantization_bit != 4 ? "--quantization-bit 4, "
                                                : ""));
  const double rate =
      tokens * kMatmulShare /
      (plan.work.rounded / matmul_rate(kernels, threads, train::Precision::MayRound) +
       plan.work.exact / matmul_rate(kernels, threads, train::Precision::Exact));

  nlohmann::ordered_json facts = {{"model", name},
                                  {"device", "local"},
                                  {"estimate", true},
                                  {"method", job.is_lora ? "lora" : "full"},
                                  {"cards", 1},
                                  {"nodes", 1},
                                  {"cards_per_node", 1},
                                  {"tensor_parallel_size", 1},
                                  {"zero_stage", 0},
                                  {"peak_memory_bytes", memory.total()},
                                  {"trained_parameters", plan.trained_parameters},
                                  {"card_bytes", room},
                                  {"tokens_per_s", rate},
                                  {"seconds_per_batch", job.tokens / rate}};
  for (const MemoryBreakdown::Part& part : memory.parts)
    facts["bytes_per_card"][part.name] = part.bytes;
  return {
      .model = name,
      .device = "local",
      .text = fmt::format(
          "{} in chaski train on this CPU ({} kernels, {}, {} available)\n\nEstimated memory:\n{}\n"
          "Estimated speed: {:.0f} tokens a second, or {:.3g} s for a batch of {} tokens\n",
          name, kernels.name, counted(threads.size(), "thread"), format_bytes(room), memory.text(),
          rate, job.tokens / rate, job.tokens),
      .json = ordered_json_text(facts),
      .cells = {{"cards", "1"},
                {"nodes × cards", "1 × 1"},
                {"ZeRO stage", "0"},
                {"memory a card", format_bytes(memory.total())}},
      .bars = {{"The fewest cards", 1}},
      .headline = fmt::format("it takes {}, and trains on about {:.0f} tokens a second.",
                              format_bytes(memory.total()), rate),
      .memory = memory};
}

}  // namespace chaski::plan
