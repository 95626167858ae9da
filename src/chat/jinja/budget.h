#pragma once

#include <cstddef>
#include <cstdint>

#include "base/stopwatch.h"

namespace chaski::jinja {

/// No value spells out to more, so whatever walks one is bounded too.
inline constexpr std::size_t kMaxValueBytes = 128 << 20;

struct Limits {
  std::size_t max_text_bytes = kMaxValueBytes;  ///< of what a template prints
  std::size_t max_memory_bytes = 1 << 30;       ///< of all values that live at once
  int max_steps = 5'000'000;

  /// In proportion to the JSON text that the variables come from.
  static Limits for_input(std::size_t bytes);
};

/// While it lives, the values that this thread makes and the templates that it renders are held to
/// `limits`. Going past one is an Error.
class Budget {
 public:
  explicit Budget(const Limits& limits);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  /// This thread's newest, or null.
  static const Budget* current();

  const Limits& limits() const { return limits_; }
  /// It bounds how long new attempts at rendering may start under this budget.
  const Stopwatch& clock() const { return clock_; }

 private:
  friend class Allocation;

  Limits limits_;
  Stopwatch clock_;
  const Budget* outer_;
  std::int64_t bytes_at_start_;
};

/// Counts memory against the thread's Budget for as long as it lives.
class Allocation {
 public:
  explicit Allocation(std::size_t bytes = 0) { resize(bytes); }
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  void resize(std::size_t bytes);
  std::size_t size() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

/// The size of the largest value that this thread may make.
std::size_t max_value_bytes();
/// Call it before making a value of that size.
void check_value_size(double bytes);

}  // namespace chaski::jinja
