#pragma once

#include <string_view>

#include "chat/jinja/value.h"

namespace chaski::jinja {

inline constexpr std::size_t kMaxTemplateBytes = 1 << 20;

/// Renders as transformers' sandboxed Jinja does, within the thread's Budget or else the default
/// Limits. The template's own text is marked as trusted. Errors start with the line.
text::MarkedText render(std::string_view source, const Dict& variables);

}  // namespace chaski::jinja
