#include "model/config/config_keys.h"

#include <string>

#include "base/error.h"

namespace chaski::model {

bool KeyList::contains(std::string_view key) const {
  return key.find(' ') == std::string_view::npos &&
         fmt::format(" {} ", names).find(fmt::format(" {} ", key)) != std::string::npos;
}

void refuse_key(const Fields& config, std::string_view key) {
  fail(
      "{}: \"{:.80}\" is not supported, and ignoring it could change the results; if you know "
      "that it does not, remove it or clear it with --hf-overrides",
      config.source(), key);
}

void refuse_if_set(const Fields& config, KeyList keys) {
  for (const std::string& key : config.keys()) {
    if (keys.contains(key) && config.is_set(key)) refuse_key(config, key);
  }
}

void refuse_unknown_keys(const Fields& config, KeyList known, std::string_view prefix) {
  for (const std::string& key : config.keys()) {
    if (key.starts_with(prefix) && config.is_set(key) && !known.contains(key.substr(prefix.size())))
      refuse_key(config, key);
  }
}

}  // namespace chaski::model
