#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chaski/structured_output.h"

namespace chaski::grammar {

/// Why a finished reply, whose grammar was not exact, fails a schema of its format.
std::optional<std::string> find_miss(const StructuredOutput& format, std::string_view reply);

}  // namespace chaski::grammar
