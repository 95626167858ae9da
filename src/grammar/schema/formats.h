#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace chaski::grammar {

/// A regular expression for the usual strings of a `format`, all of them valid. There is none for
/// a format that is unknown, or that any string has.
std::optional<std::string> pattern_of_format(std::string_view format, int max_length);

}  // namespace chaski::grammar
