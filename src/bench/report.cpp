#include "bench/report.h"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "report/table.h"
#include "text/python_repr.h"

namespace chaski::bench {
namespace {

using Object = nlohmann::ordered_json;

/// Of one round, counted as `benchmark_test` counts: the lengths asked for, and without `n`.
struct Totals {
  std::int64_t requests = 0, input_tokens = 0, output_tokens = 0;
  int longest_output = 0;
  double seconds = 0;
};

Totals totals_of(const Measurement& measured) {
  Totals totals{.seconds = measured.run.seconds / measured.run.rounds};
  for (const Request& request : measured.workload.requests) {
    ++totals.requests;
    totals.input_tokens += std::ssize(request.prompt);
    totals.output_tokens += *request.sampling.max_tokens;
    totals.longest_output = std::max(totals.longest_output, *request.sampling.max_tokens);
  }
  return totals;
}

template <typename Measure>
double sum_over_replies(const TimedRun& run, const Measure& measure) {
  double sum = 0;
  for (const TimedReply& reply : run.replies) sum += measure(reply);
  return sum;
}

Object ratio(double amount, double whole) {
  return whole > 0 ? Object(amount / whole) : Object();
}

/// Between two tokens of the reply that took the least time, if any had two.
std::optional<double> quickest_gap(const TimedRun& run) {
  const TimedReply* quickest = nullptr;
  const auto length = [](const TimedReply& reply) { return reply.last_token - reply.first_token; };
  for (const TimedReply& reply : run.replies) {
    if (reply.tokens > 1 && (!quickest || length(reply) < length(*quickest))) quickest = &reply;
  }
  if (quickest == nullptr) return std::nullopt;
  return length(*quickest) / (quickest->tokens - 1);
}

Object perf_block(const Measurement& measured) {
  const TimedRun& run = measured.run;
  const auto [requests, input_tokens, output_tokens, longest_output, seconds] = totals_of(measured);
  const auto in_ms = [](double time) { return Object(fmt::format("{:.2f} ms", 1e3 * time)); };
  const auto per_second = [](double rate, std::string_view unit) {
    return Object(fmt::format("{:.2f} {}/s", rate, unit));
  };
  const double prefills =
      sum_over_replies(run, [](const auto& reply) { return reply.first_token - reply.scheduled; });
  const std::optional<double> gap = quickest_gap(run);
  return {{"total_input_tokens", input_tokens},
          {"total_output_tokens", output_tokens},
          {"latency_num_prompts", in_ms(seconds)},
          {"latency_per_token", in_ms(seconds / longest_output)},
          {"request_per_second", per_second(requests / seconds, "requests")},
          {"token_per_second", per_second(output_tokens / seconds, "tokens")},
          {"prefill_latency_per_token", in_ms(prefills / run.replies.size())},
          {"decode_latency_per_token", gap ? in_ms(*gap) : Object()},
          {"decode_throughput", gap ? per_second(1 / *gap, "tokens") : Object()}};
}

Object acc_block(const Measurement& measured) {
  Object block = Object::object();
  for (std::size_t i = 0; measured.rouge && i < kRougeNames.size(); ++i)
    block[kRougeNames[i]] = std::round(1e6 * (*measured.rouge)[i]) / 1e4;
  return block;
}

/// `whose` follows the rate.
std::string phase_line(std::string_view name, const Phase& phase, std::string_view whose,
                       int sparse_layers, const backend::DeviceLimits& limits) {
  if (phase.tokens == 0) return "";
  const std::string experts = sparse_layers == 0
                                  ? ""
                                  : fmt::format("; a step reads {:.1f} experts of a layer",
                                                phase.experts / phase.steps / sparse_layers);
  return fmt::format(
      "{:9}{:.2f} tokens/s{}, at {:.0f}% of the bandwidth and {:.0f}% of the arithmetic{}\n", name,
      phase.tokens / phase.seconds, whose,
      100 * phase.bytes / phase.seconds / limits.bytes_per_second,
      100 * phase.operations / phase.seconds / limits.operations_per_second, experts);
}

}  // namespace

std::string text_report(const BenchOptions& options, const Measurement& measured) {
  const TimedRun& run = measured.run;
  std::string report;
  if (options.runs_demo()) {
    const std::vector<std::string>& prompts = measured.workload.prompts;
    for (std::size_t i = 0; i < run.replies.size(); ++i) {
      report += fmt::format("Prompt: {}, Generated text: {}\n",
                            text::python_repr(prompts[i / options.sampling.n]),
                            text::python_repr(run.replies[i].text));
    }
  }
  if (options.perf) report += "\n***Perf Info***\n" + perf_block(measured).dump(4) + "\n";
  if (options.acc) report += "\n***Acc Info***\n" + acc_block(measured).dump(4) + "\n";

  const backend::DeviceLimits& limits = measured.limits;
  report += fmt::format("Machine: {}; reads {:.1f} GB/s; does {:.0f} Gop/s in {}\n",
                        measured.device, limits.bytes_per_second / 1e9,
                        limits.operations_per_second / 1e9, limits.arithmetic);
  report += fmt::format("Loading: {:.2f} s; peak memory {}\n", measured.load_seconds,
                        format_bytes(measured.peak_memory));
  // The Perf block's rate is that of one sequence, so a lone sequence must get the same one here.
  Phase decode = run.decode;
  const bool is_batch = run.replies.size() > 1;
  if (const auto gap = quickest_gap(run); gap && !is_batch) decode.seconds = *gap * decode.tokens;
  const std::string_view whose = !is_batch ? ""
                                 : options.perf
                                     ? " for all sequences together (decode_throughput is for one)"
                                     : " for all sequences together";
  return report + phase_line("Prefill:", run.prefill, "", run.sparse_layers, limits) +
         phase_line("Decode:", decode, whose, run.sparse_layers, limits);
}

std::string closing_line(const Measurement& measured) {
  const auto [requests, input_tokens, output_tokens, longest_output, seconds] = totals_of(measured);
  return fmt::format("Request Latency: {:.2f} s, Throughput: {:.2f} requests/s, {:.2f} tokens/s\n",
                     seconds / requests, requests / seconds,
                     (input_tokens + output_tokens) / seconds);
}

std::string csv_report(const BenchOptions& options, const Measurement& measured) {
  report::Table table;
  table.rows.push_back({"Key", "Value"});
  for (auto [name, value] : options.arguments) {
    std::ranges::replace(name, '-', '_');
    table.rows.push_back({name, value});
  }
  Object figures = perf_block(measured);
  figures.update(acc_block(measured));
  for (const auto& [name, value] : figures.items()) {
    if (value.is_null()) continue;
    table.rows.push_back({name, value.is_string() ? value.get<std::string>() : value.dump()});
  }
  return table.csv();
}

std::string json_report(const BenchOptions& options, const Measurement& measured) {
  const TimedRun& run = measured.run;
  const backend::DeviceLimits& limits = measured.limits;
  const double replies = static_cast<double>(run.replies.size());
  const double tokens = sum_over_replies(run, [](const auto& reply) { return reply.tokens; });
  const double waits = sum_over_replies(run, [](const auto& reply) { return reply.first_token; });
  const double gaps =
      sum_over_replies(run, [](const auto& reply) { return reply.last_token - reply.first_token; });
  Object report = {{"device", measured.device},
                   {"output_tokens", static_cast<std::int64_t>(tokens) / run.rounds},
                   {"prefill_tokens_per_s", ratio(run.prefill.tokens, run.prefill.seconds)},
                   {"decode_tokens_per_s", ratio(run.decode.tokens, run.decode.seconds)},
                   {"output_tokens_per_s", tokens / run.seconds},
                   {"ttft_ms", 1e3 * waits / replies},
                   {"tpot_ms", ratio(1e3 * gaps, tokens - replies)},
                   {"load_s", measured.load_seconds},
                   {"peak_memory_bytes", measured.peak_memory},
                   {"bandwidth_bytes_per_s", limits.bytes_per_second},
                   {"arithmetic_ops_per_s", limits.operations_per_second},
                   {"arithmetic_type", limits.arithmetic}};
  for (const auto& [name, phase] : {std::pair("prefill", run.prefill), {"decode", run.decode}}) {
    report[fmt::format("{}_bandwidth_share", name)] =
        ratio(phase.bytes, phase.seconds * limits.bytes_per_second);
    report[fmt::format("{}_arithmetic_share", name)] =
        ratio(phase.operations, phase.seconds * limits.operations_per_second);
    if (run.sparse_layers > 0)
      report[fmt::format("{}_experts_per_layer", name)] =
          ratio(phase.experts, phase.steps * run.sparse_layers);
  }
  report.update(acc_block(measured));
  if (options.runs_demo()) {
    for (const TimedReply& reply : run.replies) report["texts"].push_back(reply.text);
  }
  return report.dump() + "\n";
}

}  // namespace chaski::bench
