#include "base/units.h"
#include "model/schemes/scheme.h"
#include "model/schemes/stored_module.h"

namespace chaski::model {
namespace {

constexpr int kBits = 4;

/// A word holds the even ones of eight rows, and then the odd ones.
int place_of(int row) {
  return row / 8 * 8 + row % 8 / 2 + row % 2 * 4;
}

quant::Weights read_module(StoredModule& module, int group_size) {
  const int groups = divide_up(module.columns, group_size);
  const Table codes = module.take("qweight", "I32", module.columns, words_for(module.rows, kBits));
  const Table zeros = module.take("qzeros", "I32", groups, words_for(module.rows, kBits));
  const Table scales = module.take_floats("scales", groups, module.rows);
  return assemble(
      {.format = "AWQ",
       .rows = module.rows,
       .bits = kBits,
       .group_of_column = module.take_groups("g_idx", group_size),
       .has_half_scales = scales.tensor().type == "F16",
       .read_codes =
           [codes](int row, std::span<const int> columns, std::uint8_t* out) {
             const int place = place_of(row);
             for (const int column : columns) *out++ = codes.along_row(column, place, kBits);
           },
       .scale = [scales](int row, int group) { return scales.number(group, row); },
       .zero_point = [zeros](int row,
                             int group) { return zeros.along_row(group, place_of(row), kBits); }},
      {codes, zeros, scales});
}

}  // namespace

Scheme awq_scheme(const Fields& settings) {
  read_bits(settings, settings.has("w_bit") ? "w_bit" : "bits", {kBits});
  // Without `zero_point`, AutoRound still stores the zeros, all at the middle code.
  const int group_size =
      read_group_size(settings, settings.has("q_group_size") ? "q_group_size" : "group_size", 128);
  return {{"awq", "awq_marlin", "w4a16"},
          [group_size](StoredModule& module) { return read_module(module, group_size); }};
}

Scheme read_awq(const Fields& settings) {
  check_keys(settings,
             {"bits checkpoint_format data_type format group_size pack_dtype q_group_size version "
              "w_bit zero_point"},
             is_quantizer_note);
  check_data_types(settings);
  for (const char* key : {"version", "format", "checkpoint_format"})
    read_choice(settings, key, {"gemm"});
  if (settings.get<std::string>("backend", "") == "llm-awq")
    read_choice(settings, "backend", {"autoawq"});
  read_choice(settings, "pack_dtype", {"int32"});
  return awq_scheme(settings);
}

}  // namespace chaski::model
