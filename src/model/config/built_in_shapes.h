#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/spec.h"

namespace chaski::model {

/// The shape of a published model, by a name such as "llama3.1-8b". Case and hyphens do not count.
std::optional<ModelSpec> built_in_shape(std::string_view name);

std::vector<std::string_view> built_in_shape_names();

}  // namespace chaski::model
