#pragma once

#include <filesystem>
#include <functional>

#include "parallel/local/descriptor.h"
#include "train/job/job.h"

// A job's `output_dir`. Whatever is written there is first made whole under a hidden name, so
// neither a kill nor a full disk harms what was there.
namespace chaski::train {

/// Makes the folder, and keeps other runs out of it while the result lives. It refuses a folder
/// with files that the job would spoil.
parallel::Descriptor claim_output_folder(const Job& job, const std::filesystem::path& model);

/// The checkpoint that the job goes on from, or empty for a fresh start.
std::filesystem::path checkpoint_to_resume(const OutputOptions& options);

/// Fills an empty folder.
using Fill = std::function<void(const std::filesystem::path&)>;

/// Writes `checkpoint-STEP`, and then removes earlier ones past `save_total_limit`.
void add_checkpoint(const OutputOptions& options, int step, const Fill& fill);
/// Writes files straight into the output folder.
void add_files(const OutputOptions& options, const Fill& fill);

}  // namespace chaski::train
