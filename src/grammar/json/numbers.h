#pragma once

#include <cmath>
#include <optional>

#include "grammar/grammar.h"

namespace chaski::grammar {

struct NumberBounds {
  /// Both are allowed. The type holds any 64-bit integer exactly.
  long double least = -HUGE_VALL, most = HUGE_VALL;
};

/// JSON numbers within the bounds. Their digits are limited, so that a number ends.
Term add_number(const NumberBounds& bounds, bool is_whole, Grammar& grammar);

/// The multiples of `step` within the bounds. There is no term where it would be too large.
std::optional<Term> add_multiples(const NumberBounds& bounds, double step, bool is_whole,
                                  Grammar& grammar);

}  // namespace chaski::grammar
