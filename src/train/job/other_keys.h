#pragma once

#include "train/job/recipe.h"

namespace chaski::train {

/// Goes through the keys that nobody has asked the recipe for. It notes those that cannot change
/// the result here, and refuses the rest.
void check_other_keys(const Recipe& recipe);

}  // namespace chaski::train
