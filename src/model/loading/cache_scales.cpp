#include "model/loading/cache_scales.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace chaski::model {
namespace {

float checked(double scale, std::string_view source) {
  if (!(scale > 1e-20 && scale < 1e20))
    fail("{} should be a positive scale, not {}", source, scale);
  return static_cast<float>(scale);
}

/// `letter` is k or v. Returns 0 if there is none.
float find_scale(const std::string& attention, char letter, bool is_wanted, TensorFinder& tensors) {
  float scale = 0;
  for (const std::string& ending :
       {std::string("kv_scale"), fmt::format("{}_proj.output_scale", letter),
        fmt::format("{0}_proj.{0}_scale", letter), fmt::format("attn.{}_scale", letter),
        fmt::format("{}_scale", letter)}) {
    const std::string name = attention + ending;
    tensors.skip(name);
    if (is_wanted && tensors.has(name)) scale = checked(tensors.scalar(name), name);
  }
  return scale;
}

}  // namespace

std::vector<ops::CacheScales> find_cache_scales(const ModelSpec& spec, const TensorNames& names,
                                                ops::CacheType type, TensorFinder& tensors) {
  const bool is_wanted =
      type == (tensors.scheme() ? tensors.scheme()->cache_type : ops::CacheType::Fp8);
  const std::string module = names.attention_output.substr(0, names.attention_output.find('.') + 1);
  std::vector<ops::CacheScales> scales(spec.layer_count());
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const std::string attention = names.layer(layer) + module;
    scales[layer] = {find_scale(attention, 'k', is_wanted, tensors),
                     find_scale(attention, 'v', is_wanted, tensors)};
  }
  return scales;
}

std::vector<ops::CacheScales> read_cache_scales(const std::filesystem::path& path,
                                                const ModelSpec& spec, ops::CacheType type) {
  if (!has_scales(type)) fail("--quantization-param-path needs --kv-cache-dtype fp8 or int8");
  const Json root = read_json(path);
  const Fields file(root, path.string());
  const Fields cache = file.child("kv_cache").value_or(file);
  const std::optional<Fields> ranks = cache.child("scaling_factor");
  if (!ranks || cache.keys().size() != 2 ||
      cache.get<std::string>("dtype", "") != "float8_e4m3fn") {
    fail(
        "{} is not in vLLM's layout, a \"kv_cache\" of \"dtype\": \"float8_e4m3fn\" and "
        "\"scaling_factor\": found {:.200}; leave out "
        "--quantization-param-path, and --kv-cache-dtype {} finds its own scales",
        path.string(), root.dump(), name_of(type));
  }
  if (const std::string made_for = file.get("model_type", spec.architecture);
      made_for != spec.architecture) {
    fail("{} is for a \"{:.40}\" model, not {}", path.string(), made_for, spec.architecture);
  }
  if (ranks->keys().empty()) fail("{} has no scales", ranks->source());

  const float stretch = type == ops::CacheType::Int8 ? Float8::kLargest / 127 : 1;
  std::vector<ops::CacheScales> scales(spec.layer_count());
  for (const std::string& rank : ranks->keys()) {
    const Fields layers = ranks->child(rank).value_or(*ranks);
    if (std::ssize(layers.keys()) != spec.layer_count())
      fail("{} has {} layers, but the model has {}", layers.source(), layers.keys().size(),
           spec.layer_count());
    for (int layer = 0; layer < spec.layer_count(); ++layer) {
      // Each rank measured its own heads, and the largest scale covers them all.
      const float scale = stretch * checked(layers.require<double>(std::to_string(layer)),
                                            fmt::format("{}: {}", layers.source(), layer));
      scales[layer].key = scales[layer].value = std::max(scales[layer].key, scale);
    }
  }
  return scales;
}

}  // namespace chaski::model
