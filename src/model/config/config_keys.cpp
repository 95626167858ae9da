#include "model/config/config_keys.h"

#include <string>

#include "base/error.h"
#include "model/spec.h"

namespace chaski::model {

int read_size(const Fields& config, std::string_view key, std::optional<int> usual) {
  const int size = usual ? config.get(key, *usual) : config.require<int>(key);
  if (size < 1 || size > kMaxSize) {
    fail("{}: \"{}\" should be between 1 and {}, not {}", config.source(), key, kMaxSize, size);
  }
  return size;
}

int read_any_size(const Fields& config, std::initializer_list<std::string_view> keys,
                  std::optional<int> usual) {
  for (const std::string_view key : keys) {
    if (config.has(key)) return read_size(config, key);
  }
  return read_size(config, *keys.begin(), usual);
}

int read_layer_count(const Fields& config, std::initializer_list<std::string_view> keys,
                     std::optional<int> usual) {
  constexpr int kMaxLayers = 4096;
  const int count = read_any_size(config, keys, usual);
  if (count > kMaxLayers) fail("{}: more than {} layers", config.source(), kMaxLayers);
  return count;
}

float read_factor(const Fields& config, std::string_view key, double usual) {
  const double factor = config.get(key, usual);
  if (!(factor > 1e-20 && factor < 1e20))
    fail("{}: \"{}\" should be a positive number, not {}", config.source(), key, factor);
  return static_cast<float>(factor);
}

bool KeyList::contains(std::string_view key) const {
  return !key.empty() && key.find(' ') == std::string_view::npos &&
         fmt::format(" {} ", names).find(fmt::format(" {} ", key)) != std::string::npos;
}

void refuse_key(const Fields& config, std::string_view key) {
  fail(
      "{}: \"{:.80}\" is not supported, and ignoring it could change the results; if you know "
      "that it does not, remove it or clear it with --hf-overrides",
      config.source(), key);
}

void refuse_if_set(const Fields& config, KeyList keys, KeyList except) {
  for (const std::string& key : config.keys()) {
    if (keys.contains(key) && !except.contains(key) && config.is_set(key)) refuse_key(config, key);
  }
}

void refuse_unknown_keys(const Fields& config, KeyList known, std::string_view prefix) {
  for (const std::string& key : config.keys()) {
    if (key.starts_with(prefix) && config.is_set(key) && !known.contains(key.substr(prefix.size())))
      refuse_key(config, key);
  }
}

}  // namespace chaski::model
