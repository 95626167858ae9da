#pragma once

#include <string>
#include <string_view>

namespace chaski::text {

/// Valid UTF-8, quoted as Python's `repr` quotes it.
std::string python_repr(std::string_view text);

}  // namespace chaski::text
