#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "model/schemes/blocks.h"
#include "model/schemes/scheme.h"

namespace chaski::model {
namespace {

Scheme fp8_scheme(std::optional<Block> block) {
  return {{"modelopt", "fbgemm_fp8", "fp8"}, [block](StoredModule& module) {
            const std::string_view part =
                module.find("weight_scale_inv") != nullptr ? "weight_scale_inv" : "weight_scale";
            const checkpoint::Tensor* scales = module.find(part);
            const bool by_row = scales != nullptr && !scales->shape.empty() && scales->shape[0] > 1;
            return read_fp8_module(module, part, block.value_or(Block{by_row ? 1 : kWhole}), true);
          }};
}

float take_input_scale(StoredModule& module) {
  const char* part =
      module.find("activation_scale") != nullptr ? "activation_scale" : "input_scale";
  return module.find(part) == nullptr ? 0 : module.take_scale(part);
}

}  // namespace

std::optional<Block> read_block(const Fields& settings, std::string_view key) {
  const auto sizes = settings.find<std::vector<int>>(key);
  if (!sizes) return std::nullopt;
  if (sizes->size() != 2 || std::ranges::min(*sizes) < 1 || std::ranges::max(*sizes) > kWhole) {
    fail("{}: \"{}\" should be two sizes, such as [128, 128]", settings.source(), key);
  }
  return Block{(*sizes)[0], (*sizes)[1]};
}

Table take_block_scales(StoredModule& module, std::string_view part, Block block,
                        quant::GroupedWeights& weights) {
  Table scales = module.take_floats(part, divide_up(module.rows, block.rows),
                                    divide_up(module.columns, block.columns));
  weights.rows = module.rows;
  weights.group_of_column = module.take_groups("weight_g_idx", block.columns);
  weights.has_half_scales = scales.tensor().type == "F16";
  weights.scale = [scales, block](int row, int group) {
    return scales.number(row / block.rows, group);
  };
  return scales;
}

quant::Weights read_fp8_module(StoredModule& module, std::string_view scale_part, Block block,
                               bool rounds_inputs) {
  const Table codes = module.take("weight", "F8_E4M3", module.rows, module.columns);
  quant::GroupedWeights weights{
      .format = "FP8",
      .bits = 8,
      .fp8 = true,
      .read_codes = [codes](int row, std::span<const int> columns, std::uint8_t* out) {
        for (const int column : columns) *out++ = codes.at<std::uint8_t>(row, column);
      }};
  const Table scales = take_block_scales(module, scale_part, block, weights);
  if (rounds_inputs && scales.columns() == 1) weights.input_scale = take_input_scale(module);
  return assemble(std::move(weights), {codes, scales});
}

Scheme read_fp8(const Fields& settings) {
  check_keys(settings,
             {"activation_scale_ub activation_scheme dequantize expert_dtype fmt ignored_layers "
              "kv_cache_scheme modules_to_convert scale_fmt weight_block_size"},
             is_quantizer_note);
  read_choice(settings, "fmt", {"e4m3"});
  read_choice(settings, "activation_scheme", {"dynamic", "static"});
  return fp8_scheme(read_block(settings, "weight_block_size"));
}

Scheme read_model_optimizer(const Fields& settings) {
  const Fields inner = settings.child("quantization").value_or(settings);
  check_keys(inner, {"config_groups exclude_modules group_size ignore kv_cache_quant_algo "
                     "kv_cache_scheme producer quant_algo quant_method quantized_layers"});
  const std::string algorithm =
      read_choice(inner, "quant_algo",
                  {"fp8", "fp8_per_channel_per_token", "nvfp4", "w4a16_nvfp4", "mixed_precision"});
  read_choice(inner, "kv_cache_quant_algo", {"fp8"});
  Scheme fp8 = fp8_scheme(std::nullopt);
  if (algorithm.starts_with("fp8")) return fp8;
  // In a mixed checkpoint, each module's tensors tell its format.
  return {{"modelopt", "modelopt_fp4", "nvfp4"}, [fp8](StoredModule& module) {
            if (module.find("weight_scale_2") == nullptr) return fp8.read(module);
            return read_nvfp4_module(module, "weight", module.take_scale("weight_scale_2"));
          }};
}

}  // namespace chaski::model
