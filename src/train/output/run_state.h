#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace chaski::train {

struct LogEntry {
  bool is_evaluation;
  int step;
  double epoch, seconds;
  std::int64_t tokens;  ///< so far
  double loss;
  double gradient_norm = 0, rate = 0;  ///< not of an evaluation
};

/// One of the things that a resumed run must have in common with the run that it continues.
struct Setting {
  std::string name, value;
};

/// All that a checkpoint needs beside its tensors. Random draws depend only on the seed and the
/// step.
struct RunState {
  std::vector<Setting> settings;
  int step = 0;  ///< updates that are done
  std::int64_t tokens = 0;
  double seconds = 0;
  double loss_sum = 0;  ///< over all updates
  // Over the updates since the last line of the log.
  double unlogged_loss_sum = 0;
  int unlogged_steps = 0;
  std::vector<LogEntry> history;
};

void write_run_state(const RunState& state, const std::filesystem::path& checkpoint);
RunState read_run_state(const std::filesystem::path& checkpoint);

}  // namespace chaski::train
