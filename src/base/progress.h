#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/stopwatch.h"

namespace chaski {

/// Reports a long job on standard error: a bar on a terminal, a line every few seconds elsewhere.
/// A job that ends quickly prints nothing.
class Progress {
 public:
  enum class Unit { Bytes, Items };

  Progress(std::string label, std::uint64_t total, Unit unit = Unit::Bytes);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void set(std::uint64_t done);
  void add(std::uint64_t amount) { set(done_ + amount); }
  /// Shown after the amounts, from the next `set` on.
  void describe(std::string detail) { detail_ = std::move(detail); }
  /// Makes room for a line of the log.
  void hide();

 private:
  std::string label_, detail_;
  std::uint64_t total_;
  Unit unit_;
  bool on_terminal_;
  std::uint64_t done_ = 0;
  Stopwatch since_shown_;
  bool bar_on_screen_ = false;
};

/// While it lives, this thread's long jobs call `check` as they go, which may throw to end them.
class OnProgress {
 public:
  explicit OnProgress(std::function<void()> check);
  ~OnProgress();
  OnProgress(const OnProgress&) = delete;
  OnProgress& operator=(const OnProgress&) = delete;
};

}  // namespace chaski
