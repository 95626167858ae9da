#include "base/error.h"
#include "base/units.h"
#include "model/schemes/scheme.h"
#include "model/schemes/stored_module.h"

namespace chaski::model {
namespace {

struct Settings {
  int bits;
  int group_size;
  int zero_shift;  ///< the first version stores each zero point less one
  bool varies;     ///< by module, with GPTQModel's `dynamic`
};

/// The shapes say the same as the patterns of `dynamic`.
Settings settings_for(const StoredModule& module, Settings settings) {
  const checkpoint::Tensor* codes = module.find("qweight");
  const checkpoint::Tensor* scales = module.find("scales");
  if (!settings.varies || codes == nullptr || scales == nullptr || codes->shape.empty() ||
      scales->shape.empty())
    return settings;
  for (const int bits : {2, 3, 4, 8}) {
    if (words_for(module.columns, bits) == codes->shape[0]) settings.bits = bits;
  }
  for (int size = 16;
       size <= kWhole / 2 && divide_up(module.columns, settings.group_size) != scales->shape[0];
       size *= 2) {
    settings.group_size = size;
  }
  return settings;
}

quant::Rows read_module(StoredModule& module, const Settings& settings) {
  const int bits = settings.bits;
  const int groups = divide_up(module.columns, settings.group_size);
  const Table codes = module.take("qweight", "I32", words_for(module.columns, bits), module.rows);
  const Table zeros = module.take("qzeros", "I32", groups, words_for(module.rows, bits));
  const Table scales = module.take_floats("scales", groups, module.rows);
  return assemble({.format = fmt::format("GPTQ{}", bits),
                   .rows = module.rows,
                   .bits = bits,
                   .group_of_column = module.take_groups("g_idx", settings.group_size),
                   .has_half_scales = scales.tensor().type == "F16",
                   .read_codes =
                       [codes, bits](int row, std::span<const int> columns, std::uint8_t* out) {
                         for (const int column : columns)
                           *out++ = codes.down_column(row, column, bits);
                       },
                   .scale = [scales](int row, int group) { return scales.number(group, row); },
                   .zero_point =
                       [zeros, bits, shift = settings.zero_shift](int row, int group) {
                         return (zeros.along_row(group, row, bits) + shift) % (1 << bits);
                       }},
                  {codes, zeros, scales});
}

}  // namespace

Scheme read_gptq(const Fields& settings) {
  // Most say how the file was made, or how one library runs it.
  check_keys(settings, {"act_group_aware",
                        "autoround_version",
                        "backend",
                        "batch_size",
                        "bits",
                        "block_name_to_quantize",
                        "cache_block_outputs",
                        "checkpoint_format",
                        "damp_auto_increment",
                        "damp_percent",
                        "dataset",
                        "desc_act",
                        "disable_exllama",
                        "dynamic",
                        "exllama_config",
                        "format",
                        "group_size",
                        "lm_head",
                        "max_input_length",
                        "meta",
                        "method",
                        "model_file_base_name",
                        "model_name_or_path",
                        "model_seqlen",
                        "module_name_preceding_first_block",
                        "modules_in_block_to_quantize",
                        "modules_to_not_convert",
                        "mse",
                        "pack_dtype",
                        "pad_token_id",
                        "quant_method",
                        "static_groups",
                        "sym",
                        "tokenizer",
                        "true_sequential",
                        "use_cuda_fp16",
                        "use_exllama"});
  read_choice(settings, "pack_dtype", {"int32"});
  const std::string version =
      read_choice(settings, settings.has("checkpoint_format") ? "checkpoint_format" : "format",
                  {"gptq", "gptq_v2"});
  const Settings common{read_bits(settings, "bits", {4, 2, 3, 8}),
                        read_group_size(settings, "group_size", -1), version == "gptq" ? 1 : 0,
                        settings.is_set("dynamic")};
  return {
      {"gptq", "gptq_marlin", fmt::format("w{}a16", common.bits)},
      [common](StoredModule& module) { return read_module(module, settings_for(module, common)); }};
}

}  // namespace chaski::model
