#include "train/output/logs.h"

#include <cmath>
#include <fstream>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "base/system/files.h"
#include "base/system/host_limits.h"
#include "chaski/version.h"
#include "report/html.h"
#include "report/plot.h"

namespace chaski::train {
namespace {

namespace fs = std::filesystem;
using Object = nlohmann::ordered_json;

constexpr double kSecondsBetweenPages = 10;
constexpr std::size_t kMaxPoints = 200;

void write_json(const fs::path& path, const Object& object) {
  write_file(path, object.dump(2) + "\n");
}

/// One field of the entries of one kind. Each point of a long run is the mean of several.
report::Plot::Series series_of(std::string name, const std::vector<LogEntry>& history,
                               bool is_evaluation, double LogEntry::* field) {
  std::vector<LogEntry> own = history;
  std::erase_if(own, [&](const LogEntry& entry) { return entry.is_evaluation != is_evaluation; });
  report::Plot::Series series{std::move(name)};
  const std::size_t together = divide_up(own.size(), kMaxPoints);
  for (std::size_t first = 0; first < own.size(); first += together) {
    const std::span run = std::span(own).subspan(first, std::min(together, own.size() - first));
    double sum = 0;
    for (const LogEntry& entry : run) sum += entry.*field;
    series.points.push_back({static_cast<double>(run.back().step), sum / std::ssize(run)});
  }
  return series;
}

std::string model_card(const Job& job, const Object& results) {
  // The hub refuses a card whose base is a path.
  const std::string base = fs::exists(job.model.model)
                               ? ""
                               : fmt::format("base_model: {}\n", json_text(job.model.model));
  return fmt::format(
      "---\nlibrary_name: {}\n{}tags:\n- chaski\n---\n\n# {}\n\nTrained with chaski {}. The "
      "results were:\n\n```json\n{}\n```\n",
      job.is_full ? "transformers" : "peft", base,
      job.is_full ? "A fine-tuned model" : "A LoRA adapter", kVersion, results.dump(2));
}

}  // namespace

std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

Logs::Logs(const Job& job, const Schedule& schedule, const RunState& state)
    : job_(job),
      schedule_(schedule),
      state_(state),
      log_(fs::path(job.output.output_dir) / "trainer_log.jsonl") {
  std::string lines;
  for (const LogEntry& entry : state.history) lines += line_of(entry);
  write_file(log_, lines);
}

std::string Logs::line_of(const LogEntry& entry) const {
  const int total = schedule_.total_steps();
  Object line = {{"current_steps", entry.step},
                 {"total_steps", total},
                 {entry.is_evaluation ? "eval_loss" : "loss", entry.loss}};
  if (!entry.is_evaluation) line["lr"] = entry.rate;
  line.update({{"epoch", entry.epoch},
               {"percentage", std::round(1e4 * entry.step / total) / 100},
               {"elapsed_time", clock_time(entry.seconds)},
               {"remaining_time",
                clock_time(entry.seconds * (total - entry.step) / std::max(1, entry.step))},
               {"throughput", std::round(100 * entry.tokens / entry.seconds) / 100},
               {"total_tokens", entry.tokens}});
  return line.dump() + "\n";
}

void Logs::append() {
  if (!(std::ofstream(log_, std::ios::app) << line_of(state_.history.back()) << std::flush))
    fail("cannot write {}: {}", log_.string(), last_system_error());
  if (since_page_.seconds() < kSecondsBetweenPages) return;
  write_page(job_.output.output_dir);
  since_page_ = {};
}

void Logs::write_page(const fs::path& folder) const {
  if (!job_.output.plot_loss) return;
  const std::vector<LogEntry>& history = state_.history;
  report::Plot losses{
      "Loss", "Updates", "Nats a token", {series_of("Training", history, false, &LogEntry::loss)}};
  if (auto held_out = series_of("Held out", history, true, &LogEntry::loss);
      !held_out.points.empty())
    losses.series.push_back(std::move(held_out));
  const report::Plot rates{
      "Learning rate", "Updates", "Rate", {series_of("Rate", history, false, &LogEntry::rate)}};
  const report::Plot norms{"Gradient norm",
                           "Updates",
                           "Norm, before clipping",
                           {series_of("Norm", history, false, &LogEntry::gradient_norm)}};
  write_file(folder / "training_loss.html",
             report::html_page(
                 fmt::format("{} of {}", job_.is_full ? "Full training" : "LoRA", job_.model.model),
                 fmt::format("{} of {} updates and {} tokens, in {}.", state_.step,
                             schedule_.total_steps(), state_.tokens, clock_time(state_.seconds)),
                 losses.html() + rates.html() + norms.html()));
}

void Logs::write_state(const fs::path& folder, std::uint64_t parameters) const {
  Object history = Object::array();
  for (const LogEntry& entry : state_.history) {
    history.push_back({{"step", entry.step},
                       {"epoch", entry.epoch},
                       {entry.is_evaluation ? "eval_loss" : "loss", entry.loss}});
    if (!entry.is_evaluation)
      history.back().update({{"grad_norm", entry.gradient_norm}, {"learning_rate", entry.rate}});
  }
  const ScheduleOptions& options = job_.schedule;
  write_json(folder / "trainer_state.json",
             {{"global_step", state_.step},
              {"max_steps", schedule_.total_steps()},
              {"epoch", schedule_.epochs_after(state_.step)},
              // This is transformers' formula, whatever the work really was.
              {"total_flos", 6.0 * state_.tokens * parameters},
              {"num_input_tokens_seen", state_.tokens},
              {"train_batch_size", options.batch_size},
              {"logging_steps", schedule_.steps_between(options.logging)},
              {"eval_steps", schedule_.steps_between(options.evaluation)},
              {"save_steps", schedule_.steps_between(options.saving)},
              {"log_history", history}});
}

void Logs::write_results(const fs::path& folder, int examples) const {
  const double epochs = schedule_.epochs_after(state_.step), seconds = state_.seconds;
  Object results = {{"epoch", epochs},
                    {"train_loss", state_.loss_sum / state_.step},
                    {"train_runtime", seconds},
                    {"train_samples_per_second", epochs * examples / seconds},
                    {"train_steps_per_second", state_.step / seconds},
                    {"train_tokens_per_second", state_.tokens / seconds},
                    {"peak_memory_bytes", peak_memory()}};
  write_json(folder / "train_results.json", results);
  if (!state_.history.empty() && state_.history.back().is_evaluation) {
    results["eval_loss"] = state_.history.back().loss;
    write_json(folder / "eval_results.json",
               {{"epoch", epochs}, {"eval_loss", results["eval_loss"]}});
  }
  write_json(folder / "all_results.json", results);
  write_file(folder / "README.md", model_card(job_, results));
  write_page(folder);
}

}  // namespace chaski::train
