#include "model/config/windows.h"

#include "base/error.h"
#include "model/config/config_keys.h"

namespace chaski::model {

std::optional<int> read_window_size(const Fields& config, std::optional<int> usual) {
  if (config.has("sliding_window")) return read_size(config, "sliding_window");
  return config.mentions("sliding_window") ? std::nullopt : usual;
}

void read_windows(const Fields& config, std::optional<int> window,
                  const std::function<bool(int layer)>& slides, ModelSpec& spec) {
  const auto types = config.get<std::vector<std::string>>("layer_types", {});
  if (!types.empty() && types.size() != spec.layers.size())
    fail("{}: \"layer_types\" should have {} entries", config.source(), spec.layers.size());
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const char* usual = window && slides(layer) ? "sliding_attention" : "full_attention";
    const std::string type = types.empty() ? usual : types[layer];
    if (type == "full_attention" || type == "attention") continue;
    if (type != "sliding_attention")
      fail("{}: \"{:.40}\" in \"layer_types\" is not supported", config.source(), type);
    if (!window)
      fail("{}: \"layer_types\" has sliding layers, but the model has no \"sliding_window\" in use",
           config.source());
    spec.layers[layer].attention.window = *window;
  }
}

void read_common_window(const Fields& config, ModelSpec& spec) {
  refuse_if_set(config, {"layer_types"});
  read_windows(config, read_window_size(config, std::nullopt), every_layer, spec);
}

}  // namespace chaski::model
