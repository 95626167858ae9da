#include "train/output/output_folder.h"

#include <charconv>
#include <map>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/strings.h"
#include "checkpoint/layout.h"

namespace chaski::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCheckpointPrefix = "checkpoint-";
constexpr const char* kStagingName = ".partial";

/// By step.
std::map<int, fs::path> checkpoints_in(const fs::path& folder) {
  std::map<int, fs::path> found;
  for (const std::string& name : checkpoint::list_folder(folder)) {
    int step = 0;
    const char* end = name.data() + name.size();
    if (name.starts_with(kCheckpointPrefix) && fs::is_directory(folder / name) &&
        std::from_chars(name.data() + kCheckpointPrefix.size(), end, step).ptr == end)
      found[step] = folder / name;
  }
  return found;
}

/// Whether other programs would load the file in the place of what the job writes.
bool hides_output(const std::string& name, bool is_full) {
  const bool is_shard = name.ends_with(".index.json") || name.starts_with("pytorch_model");
  return is_shard || (is_full ? name.starts_with("adapter_") : name == "config.json");
}

void check_contents(const Job& job, const fs::path& folder) {
  // Only a run's own checkpoint shows that the folder's files are that run's.
  const fs::path resumed = checkpoint_to_resume(job.output);
  std::error_code ignored;
  const bool goes_on = !resumed.empty() && fs::equivalent(resumed / "..", folder, ignored);
  for (const std::string& name : checkpoint::list_folder(folder)) {
    if (hides_output(name, job.is_full))
      fail("{} holds {}, which is of another kind of model; give another output_dir",
           folder.string(), name);
    // A run that ended before its first checkpoint leaves these.
    const bool is_log =
        name == "trainer_log.jsonl" || name == "training_loss.html" || name.starts_with('.');
    if (!is_log && !goes_on && !job.output.overwrite_output_dir)
      fail("{} holds {} already; give another output_dir, or overwrite_output_dir=true",
           folder.string(), name);
  }
}

void flush_to_disk(const fs::path& path) {
  const parallel::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.number() < 0 || (fsync(file.number()) != 0 && errno != EINVAL))
    fail("cannot write {}: {}", path.string(), last_system_error());
}

/// `commit` gets the filled folder, once all of it is on the disk. What it leaves there is removed.
void staged(const fs::path& folder, const Fill& fill, const Fill& commit) {
  const fs::path staging = folder / kStagingName, own = staging / "new";
  std::error_code ignored;
  try {
    fs::remove_all(staging);
    fs::create_directories(own);
    fill(own);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staging))
      flush_to_disk(entry);
    commit(own);
    flush_to_disk(folder);
  } catch (const fs::filesystem_error& error) {
    fs::remove_all(staging, ignored);
    fail("cannot write {}: {}", error.path1().string(), error.code().message());
  } catch (const Error&) {
    fs::remove_all(staging, ignored);
    throw;
  }
  fs::remove_all(staging, ignored);
}

/// A folder leaves its name at once, so that none is ever half removed.
void discard(const fs::path& path, const fs::path& staging) {
  if (fs::is_directory(path)) fs::rename(path, staging / ("old-" + path.filename().string()));
}

}  // namespace

parallel::Descriptor claim_output_folder(const Job& job, const fs::path& model) {
  const fs::path folder = job.output.output_dir;
  std::error_code error;
  if (fs::equivalent(folder, model, error))
    fail("output_dir is the model's own folder; give another");
  fs::create_directories(folder, error);
  parallel::Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock.number() < 0 || access(folder.c_str(), W_OK) != 0)
    fail("cannot write to {}: {}", folder.string(), error ? error.message() : last_system_error());
  if (flock(lock.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("another run is writing to {}", folder.string());
  check_contents(job, folder);
  return lock;
}

fs::path checkpoint_to_resume(const OutputOptions& options) {
  const bool wants_last = to_lower(options.resume_from_checkpoint) == "true";
  if (!wants_last && !options.resume_from_checkpoint.empty()) return options.resume_from_checkpoint;
  const std::map<int, fs::path> found = checkpoints_in(options.output_dir);
  if (wants_last && found.empty()) fail("{} has no checkpoint to resume", options.output_dir);
  return found.empty() || (options.overwrite_output_dir && !wants_last) ? fs::path()
                                                                        : found.rbegin()->second;
}

void add_checkpoint(const OutputOptions& options, int step, const Fill& fill) {
  const fs::path folder = options.output_dir,
                 target = folder / fmt::format("{}{}", kCheckpointPrefix, step);
  staged(folder, fill, [&](const fs::path& own) {
    discard(target, own.parent_path());
    fs::rename(own, target);
    flush_to_disk(folder);
    std::map<int, fs::path> earlier = checkpoints_in(folder);
    earlier.erase(earlier.upper_bound(step), earlier.end());
    for (; options.save_total_limit > 0 && std::ssize(earlier) > options.save_total_limit;
         earlier.erase(earlier.begin()))
      discard(earlier.begin()->second, own.parent_path());
  });
}

void add_files(const OutputOptions& options, const Fill& fill) {
  const fs::path folder = options.output_dir;
  staged(folder, fill, [&](const fs::path& own) {
    // An earlier run's tokenizer or template could be read in the place of this one's.
    for (const std::string_view name : checkpoint::kTokenizerFileNames) {
      if (!fs::exists(own / name)) fs::remove(folder / name);
    }
    for (const std::string& name : checkpoint::list_folder(own)) {
      discard(folder / name, own.parent_path());
      fs::rename(own / name, folder / name);
    }
  });
}

}  // namespace chaski::train
