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
  bool varies;     ///< by module, with GPTQModel's `dynamic` or AutoRound's `extra_config`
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

quant::Weights read_module(StoredModule& module, const Settings& settings) {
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

Scheme gptq_scheme(const Fields& settings, int zero_shift, bool varies) {
  const Settings common{read_bits(settings, "bits", {4, 2, 3, 8}),
                        read_group_size(settings, "group_size", -1), zero_shift, varies};
  return {
      {"gptq", "gptq_marlin", fmt::format("w{}a16", common.bits)},
      [common](StoredModule& module) { return read_module(module, settings_for(module, common)); }};
}

Scheme read_gptq(const Fields& settings) {
  check_keys(settings,
             {"bits checkpoint_format data_type dynamic extra_config format group_size pack_dtype"},
             is_quantizer_note);
  check_data_types(settings);
  read_choice(settings, "pack_dtype", {"int32"});
  const std::string version =
      read_choice(settings, settings.has("checkpoint_format") ? "checkpoint_format" : "format",
                  {"gptq", "gptq_v2"});
  return gptq_scheme(settings, version == "gptq" ? 1 : 0,
                     settings.is_set("dynamic") || settings.is_set("extra_config"));
}

}  // namespace chaski::model
