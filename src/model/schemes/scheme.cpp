#include "model/schemes/scheme.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/strings.h"
#include "model/schemes/stored_module.h"

namespace chaski::model {
namespace {

std::optional<Fields> settings_of(const checkpoint::Checkpoint& checkpoint) {
  if (checkpoint.convention == checkpoint::Convention::Gguf) return std::nullopt;
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (checkpoint.fields().is_set(key)) return checkpoint.fields().child(key);
  }
  if (!checkpoint.quantizer_config) return std::nullopt;
  return Fields(*checkpoint.quantizer_config, checkpoint.quantizer_config_path.string());
}

/// The quantisers' own files do not always name it.
std::string method_of(const Fields& settings) {
  if (settings.has("quant_method")) return to_lower(settings.require<std::string>("quant_method"));
  if (settings.has("quantization")) return "modelopt";
  if (settings.has("w_bit")) return "awq";
  return settings.has("bits") ? "gptq" : "";
}

/// The first quantised module's tensors, if they are listed yet.
std::string example_of(const checkpoint::Checkpoint& checkpoint) {
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (quant::find_format(tensor.type) != nullptr) continue;
    return fmt::format(" (found {})",
                       describe_module(checkpoint.tensors, name.substr(0, name.rfind('.'))));
  }
  return "";
}

}  // namespace

std::optional<Scheme> read_scheme(const checkpoint::Checkpoint& checkpoint) {
  const std::optional<Fields> settings = settings_of(checkpoint);
  if (!settings) return std::nullopt;
  const std::string method = method_of(*settings);
  if (method == "gptq") return read_gptq(*settings);
  if (method == "awq") return read_awq(*settings);
  if (method == "fp8" || method == "fbgemm_fp8") return read_fp8(*settings);
  if (method == "modelopt") return read_model_optimizer(*settings);
  if (method == "compressed-tensors" || method == "compressed_tensors")
    return read_compressed_tensors(*settings);
  fail("{}: {} is not one that chaski knows{}; it reads GPTQ, AWQ, FP8 and compressed-tensors; {}",
       settings->source(),
       method.empty()
           ? fmt::format("the quantisation with the settings {}", fmt::join(settings->keys(), ", "))
           : fmt::format("the quantisation \"{:.40}\"", method),
       example_of(checkpoint), kLoadTimeAdvice);
}

void check_keys(const Fields& settings, std::initializer_list<std::string_view> known) {
  for (const std::string& key : settings.keys()) {
    if (!settings.is_set(key) || std::ranges::count(known, key) > 0) continue;
    fail(
        "{}: the setting \"{:.60}\" is not known; remove it if it does not change what the tensors "
        "mean, or else {}",
        settings.source(), key, kLoadTimeAdvice);
  }
}

std::string read_choice(const Fields& settings, std::string_view key,
                        std::initializer_list<std::string_view> allowed) {
  std::string value = to_lower(settings.get(key, std::string(*allowed.begin())));
  if (std::ranges::count(allowed, value) > 0) return value;
  fail("{}: \"{}\" is \"{:.40}\", but chaski reads only {}; {}", settings.source(), key,
       settings.require<std::string>(key), fmt::join(allowed, ", "), kLoadTimeAdvice);
}

int read_bits(const Fields& settings, std::string_view key, std::initializer_list<int> allowed) {
  const int bits = settings.get(key, *allowed.begin());
  if (std::ranges::count(allowed, bits) > 0) return bits;
  fail("{}: \"{}\" is {}, but chaski reads only {}; {}", settings.source(), key, bits,
       fmt::join(allowed, ", "), kLoadTimeAdvice);
}

int read_group_size(const Fields& settings, std::string_view key, int usual) {
  const int size = settings.get(key, usual);
  if (size < 1 && size != -1)
    fail("{}: \"{}\" should be positive or -1, not {}", settings.source(), key, size);
  return size == -1 ? kWhole : std::min(size, kWhole);
}

}  // namespace chaski::model
