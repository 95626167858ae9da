#include <algorithm>
#include <cctype>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/json_text.h"
#include "base/units.h"
#include "plan/serving.h"

namespace chaski::plan {
namespace {

using Object = nlohmann::ordered_json;

std::string for_a_shell(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_./:=,+").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

std::string command_for(const ServingPlan& plan) {
  const EngineOptions& engine = plan.engine;
  const EngineOptions usual;
  std::string command = "chaski serve";
  const auto add = [&](std::string_view flag, const auto& value) {
    command += fmt::format(" {} {}", flag, for_a_shell(fmt::format("{}", value)));
  };
  const auto add_if_set = [&](std::string_view flag, auto field) {
    if (engine.*field == usual.*field) return;
    if constexpr (requires { *(engine.*field); }) {
      add(flag, *(engine.*field));
    } else {
      add(flag, engine.*field);
    }
  };
  add("-m", engine.model);
  add_if_set("--load-format", &EngineOptions::load_format);
  add_if_set("--revision", &EngineOptions::revision);
  add_if_set("--hf-overrides", &EngineOptions::hf_overrides);
  add_if_set("--quantization", &EngineOptions::quantization);
  add_if_set("--dtype", &EngineOptions::dtype);
  add_if_set("--kv-cache-dtype", &EngineOptions::kv_cache_dtype);
  add_if_set("--max-model-len", &EngineOptions::max_model_len);
  add_if_set("--tensor-parallel-size", &EngineOptions::tensor_parallel_size);
  add_if_set("--data-parallel-size", &EngineOptions::data_parallel_size);
  add_if_set("--max-num-batched-tokens", &EngineOptions::max_num_batched_tokens);
  add_if_set("--block-size", &EngineOptions::block_size);
  add_if_set("--gpu-memory-utilization", &EngineOptions::gpu_memory_utilization);
  add_if_set("--threads", &EngineOptions::threads);
  if (plan.allowed_sequences() < plan.sequences) {
    add("--max-num-seqs", plan.allowed_sequences());
  } else {
    add_if_set("--max-num-seqs", &EngineOptions::max_num_seqs);
  }
  return command;
}

/// An estimate of speed, which an unknown figure turns into a bound.
struct Figure {
  std::string key, heading;
  double value;
  bool is_a_time = false;

  std::string number() const {
    return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 100 ? 1 : 0);
  }
  std::string text(const ServingPlan& plan) const {
    return !plan.is_upper_bound ? number() : (is_a_time ? "≥ " : "≤ ") + number();
  }
};

std::vector<Figure> figures_of(const ServingPlan& plan) {
  std::vector<Figure> figures = {
      {"ttft_ms", "first token, ms", 1e3 * plan.first_token.total(), true},
      {"single_tokens_per_s", "single tokens/s", 1 / plan.lone_step.total()},
      {"output_tokens_per_s", "saturated tokens/s", plan.output_tokens_per_second()}};
  if (!plan.load) return figures;
  const double rate = plan.engine.data_parallel_size * plan.load->requests_per_second;
  figures.push_back({"server_requests_per_s", "requests/s in limits", rate});
  figures.push_back({"server_tokens_per_s", "tokens/s in limits", rate * plan.lengths.output});
  return figures;
}

std::string json_of(const ServingPlan& plan, const Device& device) {
  Object facts = {{"model", plan.engine.model},
                  {"device", device.name},
                  {"estimate", true},
                  {"cards", plan.cards()},
                  {"tensor_parallel_size", plan.engine.tensor_parallel_size},
                  {"replicas", plan.engine.data_parallel_size},
                  {"max_model_len", *plan.engine.max_model_len},
                  {"input_len", plan.lengths.input},
                  {"output_len", plan.lengths.output}};
  for (const MemoryBreakdown::Part& part : plan.breakdown.parts)
    facts["bytes_per_card"][part.name] = part.bytes;
  facts.update({{"peak_memory_bytes", plan.breakdown.total()},
                {"sequences_that_fit", plan.fitting_sequences},
                {"running_sequences", plan.sequences},
                {"max_num_seqs", plan.allowed_sequences()}});
  if (plan.touched_experts > 0) facts["experts_per_layer"] = plan.touched_experts;
  for (const Figure& figure : figures_of(plan)) {
    facts[figure.key] = plan.is_upper_bound ? Object() : Object(figure.value);
    if (plan.is_upper_bound)
      facts[figure.key + (figure.is_a_time ? "_at_least" : "_at_most")] = figure.value;
  }
  facts.update({{"bound", plan.is_upper_bound ? "unknown" : plan.bound()},
                {"efficiencies", plan.efficiencies.by_name()},
                {"rejected", plan.rejections},
                {"command", command_for(plan)}});
  return ordered_json_text(facts);
}

std::string steps_of(const ServingPlan& plan) {
  const auto peak = [](std::optional<double> value, double unit, std::string_view name) {
    return value ? fmt::format("{:.4g} {}", *value / unit, name) : fmt::format("unknown {}", name);
  };
  std::string lines =
      fmt::format("\nMilliseconds, at {} and {}{}:\n  {:24}{:>11}{:>11}{:>9}{:>9}\n",
                  peak(plan.peaks.bytes, 1e9, "GB/s"), peak(plan.peaks.matmuls, 1e12, "TFLOPS"),
                  plan.engine.tensor_parallel_size > 1
                      ? ", with a link of " + peak(plan.peaks.link, 1e9, "GB/s each way")
                      : "",
                  "", "bandwidth", "arithmetic", "link", "latency");
  for (const auto& [name, time] :
       {std::pair<std::string, Time>("a lone prompt", plan.first_token),
        {"a lone token", plan.lone_step},
        {fmt::format("a token for each of {}", plan.sequences), plan.saturated_step}}) {
    lines += fmt::format("  {:24}{:11.1f}{:11.1f}{:9.1f}{:9.1f}\n", name, 1e3 * time.bandwidth,
                         1e3 * time.arithmetic, 1e3 * time.link, 1e3 * time.latency);
  }
  if (plan.touched_experts > 0) {
    lines += fmt::format("  a step of {} reads {:.1f} experts of each layer\n",
                         counted(plan.sequences, "token"), plan.touched_experts);
  }
  lines += "  efficiencies:";
  for (const auto& [name, value] : plan.efficiencies.by_name())
    lines += fmt::format(" {}={}", name, value);
  return lines + "\n";
}

std::string headline_of(const ServingPlan& plan, const Device& device) {
  std::string headline = counted(plan.cards(), plan.profile.is_cpu ? "machine" : "card");
  if (plan.cards() > 1) {
    headline += fmt::format(", as {} of tensor-parallel size {}",
                            counted(plan.engine.data_parallel_size, "replica"),
                            plan.engine.tensor_parallel_size);
  }
  headline += fmt::format(". With {} tokens in and {} out, that serves {} ", plan.lengths.input,
                          plan.lengths.output, plan.is_upper_bound ? "at most" : "about");
  const Figure figure = figures_of(plan)[plan.load ? 3 : 2];
  headline +=
      figure.number() + (!plan.load                ? " output tokens a second."
                         : plan.asked.limits.any() ? " requests a second within the latency limits."
                                                   : " requests a second.");
  if (!device.has_cuda || !plan.profile.obstacle.empty())
    headline += " chaski does not run this; the plan is for an engine like it.";
  return headline;
}

std::string text_of(const ServingPlan& plan, const Device& device) {
  const EngineOptions& engine = plan.engine;
  std::string lines = fmt::format(
      "{} on {}: {}, as {} of tensor-parallel size {}\n", engine.model, plan.profile.description,
      counted(plan.cards(), plan.profile.is_cpu ? "machine" : "card"),
      counted(engine.data_parallel_size, "replica"), engine.tensor_parallel_size);
  for (const std::string& rejection : plan.rejections)
    lines += fmt::format("  not {}\n", rejection);
  lines += fmt::format(
      "\nMemory on each:\n{}  {} of {} + {} tokens fit in a replica, and {} run at once{}\n",
      plan.breakdown.text(), counted(plan.fitting_sequences, "sequence"), plan.lengths.input,
      plan.lengths.output, plan.allowed_sequences(),
      plan.allowed_sequences() < plan.sequences
          ? fmt::format(" within the latency limits ({} when saturated)", plan.sequences)
          : "");
  lines += steps_of(plan) + "\nEstimated speed:\n";
  for (const Figure& figure : figures_of(plan))
    lines += fmt::format("  {:24}{:>11}\n", figure.heading, figure.text(plan));
  lines += plan.is_upper_bound
               ? "  These are only bounds, because a figure of the device is unknown.\n"
               : fmt::format("  {:24}{:>11}\n", "bound by", plan.bound());
  if (!device.has_cuda)
    lines += "  chaski does not run on this device: the plan is for an engine like it.\n";
  if (device.has_cuda && !plan.profile.obstacle.empty())
    lines += fmt::format("  {}: the plan is for an engine like chaski.\n", plan.profile.obstacle);
  return lines + "\n" + command_for(plan) + "\n";
}

}  // namespace

Answer answer_for(const ServingPlan& plan, const Device& device) {
  Answer answer{.model = plan.engine.model,
                .device = device.name,
                .text = text_of(plan, device),
                .json = json_of(plan, device),
                .cells = {{"cards", std::to_string(plan.cards())},
                          {"tensor parallel", std::to_string(plan.engine.tensor_parallel_size)},
                          {"sequences that fit", std::to_string(plan.fitting_sequences)}},
                .headline = headline_of(plan, device),
                .command = command_for(plan),
                .memory = plan.breakdown,
                .latency_limit = plan.asked.limits.tpot_ms};
  for (const Figure& figure : figures_of(plan))
    answer.cells.emplace_back(figure.heading, figure.text(plan));
  answer.cells.emplace_back("bound", plan.is_upper_bound ? "unknown" : plan.bound());
  if (plan.is_upper_bound) return answer;
  for (const auto& [count, seconds] : plan.step_seconds)
    answer.latency_curve.push_back(
        {count / seconds / plan.engine.tensor_parallel_size, 1e3 * seconds});
  const double per_card = plan.output_tokens_per_second() / plan.cards();
  answer.bars = {
      {"Saturated tokens a second, per card", per_card},
      {"Saturated tokens a second, per TB/s of bandwidth", per_card / (*plan.peaks.bytes / 1e12)}};
  return answer;
}

}  // namespace chaski::plan
