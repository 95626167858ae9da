#pragma once

#include <functional>
#include <optional>

#include "base/json.h"
#include "model/spec.h"

// Which layers have a sliding window, by transformers' keys.
namespace chaski::model {

/// `sliding_window`, or `usual` if the config leaves it out. Null means no window.
std::optional<int> read_window_size(const Fields& config, std::optional<int> usual = 4096);

/// Gives `window` to the sliding layers of `layer_types`, or without that key to those for which
/// `slides` holds. With no window, sliding layers are refused.
void read_windows(const Fields& config, std::optional<int> window,
                  const std::function<bool(int layer)>& slides, ModelSpec& spec);

/// For a family whose window, if it has one, is in every layer. It refuses `layer_types`.
void read_common_window(const Fields& config, ModelSpec& spec);

inline bool every_layer(int /*layer*/) {
  return true;
}

}  // namespace chaski::model
