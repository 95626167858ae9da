#pragma once

#include <string>

namespace chaski {

/// Such as "AMD EPYC 7B13". Where Linux names no model, as on Arm, it is the architecture.
std::string processor_name();

}  // namespace chaski
