#pragma once

#include <filesystem>
#include <string>

#include "base/stopwatch.h"
#include "train/job/job.h"
#include "train/output/run_state.h"

// LLaMA-Factory's and transformers' records of a run, and a page with its curves.
namespace chaski::train {

/// As H:MM:SS.
std::string clock_time(double seconds);

class Logs {
 public:
  /// All three must outlive this. It starts trainer_log.jsonl again, with the state's history.
  Logs(const Job& job, const Schedule& schedule, const RunState& state);

  /// For the last entry of the history.
  void append();

  /// trainer_state.json
  void write_state(const std::filesystem::path& folder, std::uint64_t parameters) const;
  /// The results, the model card and the page.
  void write_results(const std::filesystem::path& folder, int examples) const;

 private:
  std::string line_of(const LogEntry& entry) const;
  void write_page(const std::filesystem::path& folder) const;

  const Job& job_;
  const Schedule& schedule_;
  const RunState& state_;
  std::filesystem::path log_;
  Stopwatch since_page_;
};

}  // namespace chaski::train
