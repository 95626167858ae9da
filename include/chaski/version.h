#pragma once

namespace chaski {

inline constexpr const char* kVersion = "0.1.0";

}  // namespace chaski
