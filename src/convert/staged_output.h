#pragma once

#include <filesystem>
#include <mutex>
#include <string>

#include "base/system/interruption.h"

namespace chaski::convert {

/// A folder to work in, beside the output. It is removed unless it becomes the output.
class StagedOutput {
 public:
  /// Refuses a `target` that exists, unless it is an empty folder.
  explicit StagedOutput(const std::filesystem::path& target);
  ~StagedOutput();
  StagedOutput(const StagedOutput&) = delete;
  StagedOutput& operator=(const StagedOutput&) = delete;

  const std::filesystem::path& folder() const { return folder_; }

  /// Renames the folder, or only `file` in it, to the target, which it returns.
  std::filesystem::path commit(const std::string& file = "");

 private:
  void check_target() const;
  void remove_folder() const;

  std::filesystem::path target_;
  std::filesystem::path folder_;
  std::mutex committing_;  ///< so that a folder which is half removed never becomes the output
  OnInterruption on_interruption_;
};

}  // namespace chaski::convert
