#pragma once

#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace chaski::jinja {

inline constexpr std::size_t kMostTemplateBytes = 1 << 20;

/// Renders as transformers' sandboxed Jinja does, within bounds on time and memory. Errors start
/// with the line.
std::string render(std::string_view source, const Dict& variables);

}  // namespace chaski::jinja
