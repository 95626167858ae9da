#include "base/progress.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include <unistd.h>

#include "base/log.h"
#include "base/units.h"

namespace chaski {
namespace {

constexpr double kBarInterval = 0.2;
constexpr double kLineInterval = 5;
constexpr int kBarWidth = 20;
constexpr const char* kClearLine = "\r\033[K";

thread_local std::function<void()> progress_check;

}  // namespace

Progress::Progress(std::string label, std::uint64_t total, Unit unit)
    : label_(std::move(label)), total_(total), unit_(unit), on_terminal_(isatty(STDERR_FILENO)) {}

Progress::~Progress() {
  hide();
}

void Progress::hide() {
  if (std::exchange(bar_on_screen_, false)) std::fputs(kClearLine, stderr);
}

void Progress::set(std::uint64_t done) {
  done_ = done;
  if (progress_check) progress_check();
  if (is_quiet() || since_shown_.seconds() < (on_terminal_ ? kBarInterval : kLineInterval)) return;
  since_shown_ = {};

  const double share = total_ == 0 ? 1 : std::min(1.0, static_cast<double>(done) / total_);
  const std::string amounts =
      unit_ == Unit::Bytes ? fmt::format("{} of {}", format_bytes(done), format_bytes(total_))
                           : fmt::format("{} of {}", done, total_);
  if (!on_terminal_) {
    log_note("{}: {:.0f}%, {}{}", label_, 100 * share, amounts, detail_);
    return;
  }
  const std::string bar(static_cast<std::size_t>(share * kBarWidth), '#');
  // A line that wraps could not be cleared, so the terminal is told to cut it.
  fmt::print(stderr, "{}\033[?7l{:.32} [{:<{}}] {}{}\033[?7h", kClearLine, label_, bar, kBarWidth,
             amounts, detail_);
  bar_on_screen_ = true;
}

OnProgress::OnProgress(std::function<void()> check) {
  progress_check = std::move(check);
}

OnProgress::~OnProgress() {
  progress_check = nullptr;
}

}  // namespace chaski
