#include "bench/scenario_report.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/json_text.h"
#include "base/system/local_time.h"
#include "chaski/version.h"
#include "report/html.h"

namespace chaski::bench {
namespace {

using Object = nlohmann::ordered_json;

Object or_null(std::optional<double> value) {
  return value ? Object(*value) : Object();
}

}  // namespace

ScenarioReport::ScenarioReport(const ScenarioOptions& options, const LoadTest& test)
    : options_(options), test_(test) {
  const std::set<double> percentiles = {50, 90, 99, options.percentile};
  percentiles_.assign(percentiles.begin(), percentiles.end());
}

std::string ScenarioReport::text() const {
  return fmt::format("{}\n\n{}{}", summary(), table().text(),
                     options_.has_limits() ? "\n" + verdict() + "\n" : "");
}

std::string ScenarioReport::json() const {
  Object report = {{"target", test_.target}, {"scenario", options_.scenario}};
  report["hardware"] = test_.hardware.empty() ? Object() : Object(test_.hardware);
  for (const Trial& trial : test_.trials) {
    Object row = {{"request_rate", or_null(trial.rate)},
                  {"requests", trial.ttft.sorted.size()},
                  {"input_tokens", trial.input_tokens},
                  {"output_tokens", trial.output_tokens},
                  {"seconds", trial.seconds},
                  {"requests_per_s", trial.requests_per_second()},
                  {"output_tokens_per_s", trial.output_tokens / trial.seconds}};
    for (const auto& [name, times] :
         {std::pair("ttft_ms", &trial.ttft), {"tpot_ms", &trial.tpot}}) {
      Object& figures = row[name];
      if (times->sorted.empty()) continue;
      figures["mean"] = times->mean();
      for (const double share : percentiles_)
        figures[fmt::format("p{:g}", share)] = times->at(share);
    }
    if (options_.has_limits() && trial.rate) row["meets_limits"] = trial.meets(options_);
    report["trials"].push_back(row);
  }
  if (options_.has_limits()) report["highest_rate"] = or_null(test_.highest_rate_within(options_));
  return ordered_json_text(report) + "\n";
}

std::string ScenarioReport::html() const {
  double best = 0;
  for (const Trial& trial : test_.trials)
    best = std::max(best, trial.output_tokens / trial.seconds);
  const report::Facts facts = {
      {"Hardware", test_.hardware.empty() ? "not known; --hardware names it" : test_.hardware},
      {"Arrivals",
       options_.scenario == "server" ? "at random, as a Poisson process" : "all at once"},
      {"Date", local_time("%Y-%m-%d")},
      {"Measured with", fmt::format("chaski {}", kVersion)}};
  return report::html_page(
      "Load test", summary(),
      report::answer_html(
          fmt::format("{} Highest throughput: {:.1f} output tokens a second.", verdict(), best)) +
          report::facts_html(facts) +
          plot("Time to the first token (TTFT)", &Trial::ttft, options_.max_ttft_ms).html() +
          plot("Time for each later token (TPOT)", &Trial::tpot, options_.max_tpot_ms).html() +
          table().html());
}

std::string ScenarioReport::summary() const {
  const Trial& trial = test_.trials[0];
  const double requests = static_cast<double>(trial.ttft.sorted.size());
  return fmt::format(
      "{}. A trial has {} requests, with a mean of {:.0f} tokens in and {:.0f} out. Latencies are "
      "in milliseconds.",
      test_.target, requests, trial.input_tokens / requests, trial.output_tokens / requests);
}

std::string ScenarioReport::verdict() const {
  if (!options_.has_limits()) return "";
  std::vector<std::string> limits;
  if (options_.max_ttft_ms) limits.push_back(fmt::format("TTFT {:g} ms", *options_.max_ttft_ms));
  if (options_.max_tpot_ms) limits.push_back(fmt::format("TPOT {:g} ms", *options_.max_tpot_ms));
  const std::optional<double> rate = test_.highest_rate_within(options_);
  return fmt::format("Highest rate within {} at p{:g}: {}.", fmt::join(limits, " and "),
                     options_.percentile,
                     rate ? fmt::format("{:.3g} requests/s", *rate) : "none of those tried");
}

report::Table ScenarioReport::table() const {
  std::vector<std::string> heading = {"Offered/s", "Served/s", "Tokens out/s"};
  for (const char* name : {"TTFT", "TPOT"}) {
    for (const double share : percentiles_) heading.push_back(fmt::format("{} p{:g}", name, share));
  }
  if (options_.has_limits()) heading.emplace_back("In limits");
  report::Table table{{heading}};
  for (const Trial& trial : test_.trials) {
    std::vector<std::string> row = {trial.rate ? fmt::format("{:.2f}", *trial.rate) : "all at once",
                                    fmt::format("{:.2f}", trial.requests_per_second()),
                                    fmt::format("{:.1f}", trial.output_tokens / trial.seconds)};
    for (const Latencies* times : {&trial.ttft, &trial.tpot}) {
      for (const double share : percentiles_)
        row.push_back(times->sorted.empty() ? "" : fmt::format("{:.1f}", times->at(share)));
    }
    if (options_.has_limits())
      row.emplace_back(!trial.rate ? "" : trial.meets(options_) ? "yes" : "no");
    table.rows.push_back(row);
  }
  return table;
}

report::Plot ScenarioReport::plot(std::string title, Latencies Trial::* latencies,
                                  std::optional<double> limit) const {
  report::Plot plot{std::move(title), "Output tokens per second", "Milliseconds", {}, limit};
  for (const double share : percentiles_) {
    report::Plot::Series& series = plot.series.emplace_back();
    series.name = fmt::format("p{:g}", share);
    for (const Trial& trial : test_.trials) {
      // The queue of an offline trial would flatten the rest.
      if (!trial.rate && test_.trials.size() > 1) continue;
      series.points.push_back({trial.output_tokens / trial.seconds, (trial.*latencies).at(share)});
    }
  }
  return plot;
}

}  // namespace chaski::bench
