#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include "engine/executor/runner.h"
#include "parallel/heartbeat.h"
#include "parallel/packing.h"

// What the driver and the ranks say to each other. A command is its kind, the tag that its runner
// takes replies on, and its argument. A reply is its kind and its result.
namespace chaski::engine {

inline constexpr int kCommandTag = parallel::Heartbeat::kTag + 1;
inline constexpr int kFirstReplyTag = kCommandTag + 1;

/// But for the last three, each is a function of Runner.
enum class Command {
  Open,
  Load,
  LoadAdapter,
  Start,
  TakeResult,
  MeasureLimits,
  PeakMemory,
  RunTask,
  Close,
  Quit
};

/// Any command may fail, with a message. LoadAdapter and Start have no other reply, and TakeResult
/// has only the first rank's.
enum class Reply { Done, Failed, Closed };

/// Those of the EngineOptions that a rank acts on.
struct RankOptions {
  ModelOptions model;
  std::string device, isa;
  std::optional<int> threads, max_num_seqs, max_num_batched_tokens;
  int block_size;
  bool enforce_eager, mmap, mlock;
  std::optional<int> max_loras, max_lora_rank;
  std::string speculative_model;
  std::optional<int> num_speculative_tokens;
};

struct Opening {
  std::string version;
  int first_rank, ranks;
  std::uint64_t weight_bytes;  ///< of the whole model, as the driver found it
  std::string snapshot;        ///< likewise
  bool is_quiet;
  RankOptions options;
};

/// The end of a path in the hub's cache, from its commit on. Two hosts may have cached different
/// commits under one name.
inline std::string snapshot_of(const model::Model& model) {
  const std::string path = model.path.empty() ? "" : std::filesystem::absolute(model.path);
  return path.substr(std::min(path.rfind("/snapshots/"), path.size()));
}

}  // namespace chaski::engine
