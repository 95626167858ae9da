#pragma once

#include <string>

namespace chaski {

/// The time here and now, in a format of strftime's. A result past 511 bytes is empty.
std::string local_time(const std::string& format);

}  // namespace chaski
