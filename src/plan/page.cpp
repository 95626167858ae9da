#include "plan/page.h"

#include <algorithm>

#include <fmt/format.h>

namespace chaski::plan {
namespace {

using report::escaped;

// With more answers, a table leads and a plot has only bars.
constexpr std::size_t kMaxDetailedAnswers = 4;

/// What tells each answer from the others.
std::vector<std::string> labels_of(const std::vector<Answer>& answers) {
  const auto all_share = [&](std::string Answer::* name) {
    return std::ranges::count(answers, answers[0].*name, name) == std::ssize(answers);
  };
  const bool one_model = all_share(&Answer::model), one_device = all_share(&Answer::device);
  std::vector<std::string> labels(answers.size());
  std::ranges::transform(answers, labels.begin(), [&](const Answer& answer) {
    return one_model    ? answer.device
           : one_device ? answer.model
                        : answer.model + ", " + answer.device;
  });
  return labels;
}

std::string headlines_of(const std::vector<Answer>& answers) {
  std::string markup;
  for (const Answer& answer : answers) {
    markup += report::answer_html(
        fmt::format("{} on {}: {}", answer.model, answer.device, answer.headline + answer.problem));
    if (!answer.command.empty()) markup += fmt::format("<pre>{}</pre>\n", escaped(answer.command));
  }
  return markup;
}

report::StackedBars memory_plot(const std::vector<Answer>& answers,
                                const std::vector<std::string>& labels) {
  report::StackedBars plot{"Memory on each device, GiB"};
  for (std::size_t index = 0; index < answers.size(); ++index) {
    if (answers[index].memory.parts.empty()) continue;
    report::StackedBars::Bar& bar = plot.bars.emplace_back();
    bar.name = labels[index];
    for (const MemoryBreakdown::Part& part : answers[index].memory.parts) {
      bar.parts.emplace_back(part.name == "kv_cache" ? "KV cache" : part.name,
                             static_cast<double>(part.bytes) / (1 << 30));
    }
  }
  return plot;
}

report::Plot latency_plot(const std::vector<Answer>& answers,
                          const std::vector<std::string>& labels) {
  report::Plot plot{"Throughput against latency, as more sequences run at once",
                    "Output tokens a second, for each device", "Milliseconds between tokens"};
  for (std::size_t index = 0; index < answers.size(); ++index) {
    if (answers[index].latency_curve.empty()) continue;
    plot.series.push_back({labels[index], answers[index].latency_curve});
    plot.limit = answers[index].latency_limit;
  }
  return plot;
}

/// A plot for each figure that at least two answers have.
std::string comparisons_of(const std::vector<Answer>& answers,
                           const std::vector<std::string>& labels) {
  std::vector<report::Bars> plots;
  for (std::size_t index = 0; index < answers.size(); ++index) {
    const auto& bars = answers[index].bars;
    for (std::size_t figure = 0; figure < bars.size(); ++figure) {
      if (figure == plots.size()) plots.push_back({bars[figure].first});
      plots[figure].values.emplace_back(labels[index], bars[figure].second);
    }
  }
  std::string markup;
  for (const report::Bars& plot : plots) markup += plot.values.size() > 1 ? plot.html() : "";
  return markup;
}

}  // namespace

std::string page_of(const std::vector<Answer>& answers, const report::Facts& inputs) {
  const bool is_detailed = answers.size() <= kMaxDetailedAnswers;
  const std::vector<std::string> labels = labels_of(answers);
  std::string body = is_detailed ? headlines_of(answers) : "";
  body += table_of(answers).html() + "<h2>Inputs</h2>\n" + report::facts_html(inputs);
  body += "<h2>Plots</h2>\n" + memory_plot(answers, labels).html();
  if (const report::Plot plot = latency_plot(answers, labels); is_detailed && !plot.series.empty())
    body += plot.html();
  body += comparisons_of(answers, labels) + "<h2>Arithmetic</h2>\n";
  for (const Answer& answer : answers) {
    body += fmt::format("<details><summary>{} on {}</summary><pre>{}</pre></details>\n",
                        escaped(answer.model), escaped(answer.device),
                        escaped(answer.text + answer.problem));
  }
  return report::html_page("Capacity plan", kCaution, body);
}

}  // namespace chaski::plan
