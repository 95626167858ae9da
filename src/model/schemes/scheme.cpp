#include "model/schemes/scheme.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/strings.h"
#include "model/schemes/stored_module.h"

namespace chaski::model {
namespace {

// transformers, Optimum, AutoGPTQ, GPTQModel and AutoAWQ write these.
constexpr KeyList kQuantizerNotes{
    "act_group_aware backend batch_size block_name_to_quantize cache_block_outputs "
    "damp_auto_increment damp_percent dataset desc_act disable_exllama do_fuse exllama_config "
    "fuse_max_seq_len lm_head max_input_length meta method model_file_base_name model_name_or_path "
    "model_seqlen module_name_preceding_first_block modules_in_block_to_quantize modules_to_fuse "
    "modules_to_not_convert mse pack_impl pad_token_id quant_method static_groups sym tokenizer "
    "true_sequential use_cuda_fp16 use_exllama"};

// AutoRound writes these, whichever layout it packs.
constexpr KeyList kAutoRoundNotes{
    "act_bits act_data_type act_dynamic act_group_size act_sym amp autoround_version "
    "enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input gradient_accumulate_steps "
    "iters low_gpu_mem_usage lr minmax_lr model_free n_samples nsamples provider quant_block_list "
    "scale_dtype seqlen static_attention_granularity static_kv_granularity supported_types "
    "to_quant_block_names train_bs use_quant_input"};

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
  if (method == "auto-round" || method == "intel/auto-round") return read_auto_round(*settings);
  if (method == "fp8" || method == "fbgemm_fp8") return read_fp8(*settings);
  if (method == "mxfp4") return read_mxfp4(*settings);
  if (method == "modelopt") return read_model_optimizer(*settings);
  if (method == "compressed-tensors" || method == "compressed_tensors")
    return read_compressed_tensors(*settings);
  fail(
      "{}: {} is not one that chaski knows{}; it reads GPTQ, AWQ, AutoRound, FP8, MXFP4, NVFP4 and "
      "compressed-tensors; {}",
      settings->source(),
      method.empty()
          ? fmt::format("the quantisation with the settings {}", fmt::join(settings->keys(), ", "))
          : fmt::format("the quantisation \"{:.40}\"", method),
      example_of(checkpoint), kLoadTimeAdvice);
}

bool is_quantizer_note(std::string_view key) {
  return kQuantizerNotes.contains(key) || kAutoRoundNotes.contains(key);
}

void check_keys(const Fields& settings, KeyList known, bool (*is_harmless)(std::string_view key)) {
  for (const std::string& key : settings.keys()) {
    if (!settings.is_set(key) || known.contains(key)) continue;
    if (is_harmless != nullptr && is_harmless(key)) continue;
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
