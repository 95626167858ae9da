// Profiles the steps that decode one sequence on two threads, and predicts them on more cores:
//
//   barrier_benchmark MODEL [PROMPT_TOKENS]
//
// The prediction takes each job's time from the profile, and its tasks from a run with that many
// threads. It assumes that every core gets the memory bandwidth that each of the two had.

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/job_log.h"
#include "base/log.h"
#include "base/units.h"
#include "timed_sequence.h"

namespace chaski::engine {
namespace {

constexpr int kThreads = 2, kSteps = 61, kBlockSize = 16, kStepRows = 512;
constexpr double kAssumedBarrierSeconds = 2e-6;

struct Profile {
  double seconds;
  std::vector<JobLog::Job> jobs;

  /// Outside the jobs, only one thread works.
  double serial_seconds() const {
    double serial = seconds;
    for (const JobLog::Job& job : jobs) serial -= job.seconds;
    return serial;
  }
};

std::vector<Profile> profile_steps(const std::string& path, int threads, int prompt, int steps) {
  const EngineOptions options{{.model = path}, "cpu", "auto", threads};
  const model::Model model = without_draft_head(model::open_model(options));
  const std::unique_ptr<Runner> runner = open_device_runner(model, options);
  const int blocks = divide_up(prompt + steps, kBlockSize);
  runner->load(
      {{.rows = kStepRows, .block_size = kBlockSize, .states = 1}, prompt + steps, blocks});
  TimedSequence sequence{0, blocks};
  while (sequence.position < prompt)
    sequence.run(std::min(kStepRows, prompt - sequence.position), 0, model.spec, *runner);
  std::vector<Profile> profiles;
  for (int step = 0; step < steps; ++step) {
    JobLog log;
    const double seconds = sequence.run(1, 0, model.spec, *runner);
    profiles.push_back({seconds, std::move(log.jobs)});
  }
  return profiles;
}

/// `shape` has the same jobs as `measured`, cut for so many cores.
double predicted_seconds(const Profile& measured, const Profile& shape, int cores) {
  double seconds = measured.serial_seconds();
  for (std::size_t index = 0; const JobLog::Job& job : measured.jobs) {
    const int tasks = shape.jobs[index++].tasks;
    seconds += job.seconds * kThreads * divide_up(tasks, cores) / tasks + kAssumedBarrierSeconds;
  }
  return seconds;
}

void report(const std::string& path, int prompt) {
  std::vector<Profile> profiles = profile_steps(path, kThreads, prompt, kSteps);
  std::ranges::sort(profiles, {},
                    [](const Profile& step) { return step.serial_seconds() / step.seconds; });
  const Profile& median = profiles[kSteps / 2];
  fmt::print("the median step takes {:.2f} ms, of which {:.2f}% is serial, and has {} barriers\n",
             1e3 * median.seconds, 100 * median.serial_seconds() / median.seconds,
             median.jobs.size());
  for (const int cores : {16, 64}) {
    const Profile shape = profile_steps(path, cores, prompt, 1)[0];
    if (shape.jobs.size() != median.jobs.size()) {
      fmt::print("{} cores would run other jobs, with {} barriers\n", cores, shape.jobs.size());
      continue;
    }
    const double seconds = predicted_seconds(median, shape, cores);
    fmt::print("predicted for {} cores: {:.2f} ms, {:.1f} times as fast, {:.0f}% serial\n", cores,
               1e3 * seconds, median.seconds / seconds, 100 * median.serial_seconds() / seconds);
  }
}

}  // namespace
}  // namespace chaski::engine

int main(int argc, char** argv) try {
  if (argc < 2) chaski::fail("usage: barrier_benchmark MODEL [PROMPT_TOKENS]");
  chaski::engine::report(argv[1], argc > 2 ? std::stoi(argv[2]) : 512);
} catch (const std::exception& error) {
  chaski::write_log_line("error: ", error.what());
  return 1;
}
