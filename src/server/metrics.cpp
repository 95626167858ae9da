#include "server/metrics.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace chaski::server {
namespace {

constexpr auto kSeconds = std::to_array<double>(
    {0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.15, 0.25, 0.5,
     0.75,  1,      2.5,   5,    7.5,  10,   20,   40,   80,  160,  640,  2560});
constexpr auto kCounts =
    std::to_array<double>({1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5});

struct Described {
  std::string_view name;
  std::string_view help;
  std::string_view former_name;  ///< which older dashboards still ask for
};

// In the order of HistogramName.
constexpr auto kHistograms = std::to_array<Described>({
    {"time_to_first_token_seconds", "From arrival to the first token."},
    {"inter_token_latency_seconds", "Between two tokens.", "time_per_output_token_seconds"},
    {"request_time_per_output_token_seconds", "A reply's mean time between two tokens."},
    {"e2e_request_latency_seconds", "From arrival to the end of a reply."},
    {"request_queue_time_seconds", "From arrival to being scheduled."},
    {"request_prefill_time_seconds", "From being scheduled to the first token."},
    {"request_decode_time_seconds", "From the first token to the last."},
    {"request_inference_time_seconds", "From being scheduled to the last token."},
    {"request_prompt_tokens", "Tokens in a prompt."},
    {"request_generation_tokens", "Tokens in a reply."},
    {"request_max_num_generation_tokens", "Tokens in a request's longest reply."},
    {"request_params_n", "The n of a request."},
    {"request_params_max_tokens", "The max_tokens of a request."},
    {"iteration_tokens_total", "Tokens in a step."},
});

std::string label_value(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '\\' || c == '"' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

}  // namespace

struct Metrics::Family {
  std::string heading, samples;
};

enum class Metrics::HistogramName {
  FirstToken,
  Gap,
  MeanGap,
  Whole,
  Queue,
  Prefill,
  Decode,
  Inference,
  PromptTokens,
  ReplyTokens,
  LongestReply,
  Choices,
  MaxTokens,
  StepTokens
};

RequestRecord::RequestRecord(const engine::PreparedRequest& request, Stopwatch arrival)
    : since_arrival(arrival),
      submitted(arrival.seconds()),
      prompt_tokens(static_cast<int>(request.prompt.size())),
      max_tokens(request.sampling().max_tokens),
      replies(request.sampling().n),
      unfinished(request.sampling().n) {}

void Histogram::add(double value) {
  ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
  sum_ += value;
}

std::string Histogram::text(std::string_view name, std::string_view labels) const {
  std::string lines;
  std::uint64_t count = 0;
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    const std::string bound = i < bounds_.size() ? fmt::format("{:#}", bounds_[i]) : "+Inf";
    lines += fmt::format("vllm:{}_bucket{{le=\"{}\",{}}} {}\n", name, bound, labels,
                         count += counts_[i]);
  }
  return lines + fmt::format("vllm:{0}_count{{{1}}} {2}\nvllm:{0}_sum{{{1}}} {3}\n", name, labels,
                             count, sum_);
}

Metrics::Metrics(EngineInfo info) : info_(std::move(info)) {
  for (const Described& histogram_name : kHistograms) {
    histograms_.push_back(histogram_name.name.ends_with("seconds") ? Histogram(kSeconds)
                                                                   : Histogram(kCounts));
  }
}

void Metrics::add(HistogramName histogram_name, double value) {
  histograms_[static_cast<int>(histogram_name)].add(value);
}

void Metrics::count_step(const EngineStats& after) {
  if (after.steps > engine.steps) add(HistogramName::StepTokens, after.last_step_tokens);
  engine = after;
}

void Metrics::count_event(const Event& event, RequestRecord& record) {
  const Completion& added = event.added;
  RequestRecord::Reply& reply = record.replies[event.choice];
  const double now = record.since_arrival.seconds();
  if (added.queue_seconds > 0) reply.scheduled = record.submitted + added.queue_seconds;
  const bool ends_prompt = !added.token_ids.empty() || added.finish_reason == FinishReason::Length;
  if (ends_prompt && reply.tokens == 0) {
    if (event.choice == 0) prompt_tokens_ += record.prompt_tokens;
    add(HistogramName::FirstToken, reply.first_token = reply.last_token = now);
  } else if (!added.token_ids.empty()) {
    add(HistogramName::Gap, now - std::exchange(reply.last_token, now));
  }
  reply.tokens += static_cast<int>(added.token_ids.size());
  generation_tokens_ += added.token_ids.size();
  if (!added.finish_reason) return;

  ++finished_[static_cast<int>(*added.finish_reason)];
  add(HistogramName::Whole, now);
  add(HistogramName::PromptTokens, record.prompt_tokens);
  add(HistogramName::ReplyTokens, reply.tokens);
  if (reply.first_token > 0) {
    add(HistogramName::Queue, reply.scheduled);
    add(HistogramName::Prefill, reply.first_token - reply.scheduled);
    add(HistogramName::Decode, reply.last_token - reply.first_token);
    add(HistogramName::Inference, reply.last_token - reply.scheduled);
  }
  if (reply.tokens > 1)
    add(HistogramName::MeanGap, (reply.last_token - reply.first_token) / (reply.tokens - 1));
  if (--record.unfinished > 0) return;
  add(HistogramName::Choices, static_cast<double>(record.replies.size()));
  add(HistogramName::LongestReply,
      std::ranges::max(record.replies, {}, &RequestRecord::Reply::tokens).tokens);
  if (record.max_tokens) add(HistogramName::MaxTokens, *record.max_tokens);
}

std::string Metrics::text(std::span<const OfModel> models) {
  std::vector<Family> all;
  for (const auto& [name, replicas] : models) {
    for (std::size_t index = 0; index < replicas.size(); ++index) {
      const std::string engine = replicas.size() > 1 ? fmt::format("engine=\"{}\",", index) : "";
      const auto own = replicas[index].families(engine + "model_name=" + label_value(name));
      all.resize(own.size());
      for (std::size_t i = 0; i < own.size(); ++i)
        all[i] = {own[i].heading, all[i].samples + own[i].samples};
    }
  }
  std::string text;
  for (const auto& [heading, samples] : all) text += heading + samples;
  return text;
}

std::vector<Metrics::Family> Metrics::families(const std::string& labels) const {
  std::vector<Family> all;
  // `samples(name)` gives the lines of the metric.
  const auto family = [&](const Described& metric, std::string_view type, const auto& samples) {
    for (const std::string_view name : {metric.name, metric.former_name}) {
      if (name.empty()) continue;
      all.push_back(
          {fmt::format("# HELP vllm:{0} {1}\n# TYPE vllm:{0} {2}\n", name, metric.help, type),
           samples(name)});
    }
  };
  const auto line = [&](std::string_view name, auto value, const std::string& more = "") {
    return fmt::format("vllm:{}{{{}{}}} {}\n", name, more, labels, value);
  };
  const auto write = [&](const Described& metric, auto value, const std::string& more = "") {
    family(metric, metric.name.ends_with("_total") ? "counter" : "gauge",
           [&](std::string_view name) { return line(name, value, more); });
  };
  write({"num_requests_running", "Sequences that are running."}, engine.running);
  write({"num_requests_waiting", "Sequences that are waiting."}, engine.waiting);
  write({"kv_cache_usage_perc", "The share of the KV cache in use, from 0 to 1.",
         "gpu_cache_usage_perc"},
        1.0 * engine.used_blocks / info_.cache_blocks);
  write({"cache_config_info", "The KV cache's settings."}, 1,
        fmt::format(R"(block_size="{}",enable_prefix_caching="{}",num_gpu_blocks="{}",)",
                    info_.block_size, info_.prefix_caching ? "True" : "False", info_.cache_blocks));
  write({"prompt_tokens_total", "Tokens of prompts."}, prompt_tokens_);
  write({"generation_tokens_total", "Tokens of replies."}, generation_tokens_);
  write({"num_preemptions_total", "Sequences that gave their blocks back."}, engine.preemptions);
  write({"prefix_cache_queries_total", "Tokens looked for in the prefix cache.",
         "gpu_prefix_cache_queries_total"},
        engine.prefix_queried_tokens);
  write({"prefix_cache_hits_total", "Tokens found there.", "gpu_prefix_cache_hits_total"},
        engine.prefix_hit_tokens);
  write({"spec_decode_num_drafts_total", "Drafts that were checked."}, engine.drafts);
  write({"spec_decode_num_draft_tokens_total", "Tokens in them."}, engine.draft_tokens);
  write({"spec_decode_num_accepted_tokens_total", "Of those, the ones that were right."},
        engine.accepted_draft_tokens);
  family({"request_success_total", "Replies that ended."}, "counter", [&](std::string_view name) {
    std::string lines;
    for (std::size_t reason = 0; reason < finished_.size(); ++reason) {
      lines +=
          line(name, finished_[reason],
               fmt::format("finished_reason=\"{}\",", name_of(static_cast<FinishReason>(reason))));
    }
    return lines;
  });
  for (std::size_t i = 0; i < kHistograms.size(); ++i) {
    family(kHistograms[i], "histogram",
           [&](std::string_view name) { return histograms_[i].text(name, labels); });
  }
  return all;
}

}  // namespace chaski::server
