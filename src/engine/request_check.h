#pragma once

#include <string>

#include "chaski/request.h"

namespace chaski::engine {

inline constexpr int kMostChoices = 1024;
inline constexpr int kMostStops = 256;
inline constexpr int kMostStopBytes = 1024;

/// Throws a FieldError for a value that no model could take.
void check(const SamplingParams& sampling);

/// Throws a FieldError for a token that is not in a vocabulary of that size.
void check_tokens(const Request& request, int vocabulary);

}  // namespace chaski::engine
