#include "plan/answer.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json_text.h"
#include "base/units.h"

namespace chaski::plan {
namespace {

const Answer& fullest(const std::vector<Answer>& answers) {
  return *std::ranges::max_element(
      answers, {}, [](const Answer& one) { return one.cells.size() + one.bars.size(); });
}

std::string problem_of(const Answer& answer) {
  return fmt::format("{} on {}: {}", answer.model, answer.device, answer.problem);
}

std::string json_of(const Answer& answer) {
  if (answer.problem.empty()) return answer.json;
  const nlohmann::ordered_json facts = {{"model", answer.model},
                                        {"device", answer.device},
                                        {"cards", nullptr},
                                        {"problem", answer.problem}};
  return ordered_json_text(facts);
}

}  // namespace

std::uint64_t MemoryBreakdown::total() const {
  std::uint64_t sum = 0;
  for (const Part& part : parts) sum += part.bytes;
  return sum;
}

std::string MemoryBreakdown::text() const {
  std::string lines;
  for (const auto& [name, bytes, arithmetic] : parts)
    lines += fmt::format("  {:12}{:>11}  {}\n", name, format_bytes(bytes), arithmetic);
  return lines + fmt::format("  {:12}{:>11}\n", "total", format_bytes(total()));
}

report::Table table_of(const std::vector<Answer>& answers) {
  report::Table table;
  table.rows.push_back({"model", "device"});
  for (const auto& [heading, cell] : fullest(answers).cells) table.rows[0].push_back(heading);
  for (const Answer& answer : answers) {
    std::vector<std::string> row = {answer.model, answer.device};
    for (const auto& [heading, cell] : answer.cells) row.push_back(cell);
    if (answer.cells.empty()) row.emplace_back("no plan");
    row.resize(table.rows[0].size());
    table.rows.push_back(row);
  }
  return table;
}

std::string printed(const std::vector<Answer>& answers, std::string_view format) {
  if (format == "csv") return table_of(answers).csv();
  if (format == "markdown") return table_of(answers).markdown();
  if (format == "text" && answers.size() == 1) return answers[0].text;
  std::string lines =
      format == "text" ? fmt::format("{}\n{}\n", table_of(answers).text(), kCaution) : "";
  for (const Answer& answer : answers) {
    if (format == "json" || !answer.problem.empty())
      lines += (format == "json" ? json_of(answer) : problem_of(answer)) + "\n";
  }
  return lines;
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace chaski::plan
