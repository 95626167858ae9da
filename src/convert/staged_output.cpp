#include "convert/staged_output.h"

#include <unistd.h>

#include "base/error.h"

namespace chaski::convert {

namespace fs = std::filesystem;

StagedOutput::StagedOutput(const fs::path& target)
    : target_(target.has_filename() ? target : target.parent_path()),
      folder_(fmt::format("{}.partial-{}", target_.string(), getpid())),
      on_interruption_([this] {
        committing_.lock();
        remove_folder();
      }) {
  if (target_.filename() == ".")
    fail("{} cannot be replaced by the output; give -o a new name", target.string());
  check_target();
  if (std::error_code error; !fs::create_directories(folder_, error)) {
    fail("cannot make {}: {}", folder_.string(), error ? error.message() : "it exists");
  }
}

StagedOutput::~StagedOutput() {
  remove_folder();
}

void StagedOutput::remove_folder() const {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

fs::path StagedOutput::commit(const std::string& file) {
  const std::scoped_lock lock(committing_);
  check_target();
  std::error_code error;
  fs::rename(file.empty() ? folder_ : folder_ / file, target_, error);
  if (error) fail("cannot write {}: {}", target_.string(), error.message());
  return target_;
}

void StagedOutput::check_target() const {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(target_, ignored);
  if (fs::exists(status) && !(fs::is_directory(status) && target_.extension() != ".gguf" &&
                              fs::is_empty(target_, ignored))) {
    fail("{} exists already; remove it, or give -o another name", target_.string());
  }
}

}  // namespace chaski::convert
