#include "base/error.h"
#include "base/units.h"
#include "model/schemes/blocks.h"
#include "model/schemes/scheme.h"
#include "text/pattern.h"

namespace chaski::model {
namespace {

/// An entry of `config_groups`.
struct Group {
  std::vector<std::string> targets;
  bool is_float;
  int bits;
  bool is_symmetric;
  Block block;
  bool has_fp8_inputs;
};

void check_format(const Fields& settings) {
  read_choice(settings, "format",
              {"pack-quantized", "float-quantized", "int-quantized", "naive-quantized",
               "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision", "dense"});
}

Group read_group(const Fields& entry) {
  check_keys(entry, {"format input_activations output_activations targets weights"});
  check_format(entry);
  const Fields weights = *entry.child("weights");
  check_keys(weights, {"actorder block_structure group_size num_bits observer observer_kwargs "
                       "scale_dtype strategy symmetric type zp_dtype"});
  Group group{.targets = entry.require<std::vector<std::string>>("targets"),
              .is_float = read_choice(weights, "type", {"int", "float"}) == "float",
              .is_symmetric = weights.get("symmetric", true)};
  group.bits = group.is_float ? read_bits(weights, "num_bits", {8, 4})
                              : read_bits(weights, "num_bits", {8, 2, 3, 4, 5, 6});
  if (group.is_float && !group.is_symmetric)
    fail("{}: floats should be \"symmetric\"", weights.source());
  const std::string strategy = read_choice(weights, "strategy",
                                           {weights.has("group_size") ? "group" : "tensor",
                                            "tensor", "channel", "group", "tensor_group", "block"});
  if (strategy == "channel") group.block = {1, kWhole};
  if (strategy.ends_with("group")) group.block = {1, read_group_size(weights, "group_size", -1)};
  if (strategy == "block") group.block = read_block(weights, "block_structure").value_or(Block());
  const bool is_fp4 = group.is_float && group.bits == 4;
  const bool has_matrix_scale = strategy == "tensor_group";
  if (is_fp4 ? group.block.columns != (has_matrix_scale ? 16 : 32) : has_matrix_scale) {
    fail("{}: \"strategy\" and \"group_size\" fit neither NVFP4 nor MXFP4; {}", weights.source(),
         kLoadTimeAdvice);
  }
  if (const auto inputs = entry.child("input_activations"))
    group.has_fp8_inputs = inputs->get<std::string>("type", "int") == "float";
  return group;
}

/// A module's own name wins over a pattern, and that over its class.
int closeness(const std::string& target, const std::string& module) {
  if (target == module) return 3;
  if (!target.starts_with("re:")) return target == "Linear" || target == "FalconLinear" ? 1 : 0;
  bool matches = false;
  text::Pattern::regex(fmt::format(R"(\A(?:{}))", target.substr(3)),
                       "a target of compressed-tensors")
      .partition(module, [&](std::string_view /*part*/, bool is_match) { matches |= is_match; });
  return matches ? 2 : 0;
}

const Group& group_of(const StoredModule& module, const std::vector<Group>& groups) {
  const Group* best = nullptr;
  int best_closeness = 0;
  for (const Group& group : groups) {
    for (const std::string& target : group.targets) {
      const int own = closeness(target, module.name);
      if (own > best_closeness) std::tie(best, best_closeness) = std::pair(&group, own);
    }
  }
  if (best == nullptr) module.refuse("no entry of config_groups targets it");
  return *best;
}

std::string recipe_name_of(const Group& group) {
  if (!group.is_float) return fmt::format("w{}a16", group.bits);
  return group.bits == 8 ? "fp8" : group.block.columns == 16 ? "nvfp4" : "mxfp4";
}

quant::Weights read_floats(StoredModule& module, const Group& group) {
  if (group.bits == 8)
    return read_fp8_module(module, "weight_scale", group.block, group.has_fp8_inputs);
  if (group.block.columns == 32) return read_mxfp4_module(module, "weight_packed", "weight_scale");
  return read_nvfp4_module(module, "weight_packed", 1 / module.take_scale("weight_global_scale"));
}

quant::Weights read_integers(StoredModule& module, const Group& group) {
  const int bits = group.bits;
  const int middle = 1 << (bits - 1);
  quant::GroupedWeights weights{.format = fmt::format("INT{}", bits), .bits = bits};
  const Table scales = take_block_scales(module, "weight_scale", group.block, weights);
  const bool is_packed = module.find("weight_packed") != nullptr;
  const Table codes =
      is_packed ? module.take("weight_packed", "I32", module.rows, words_for(module.columns, bits))
                : module.take("weight", "I8", module.rows, module.columns);
  if (const checkpoint::Tensor* shape = module.find("weight_shape"))
    module.take("weight_shape", shape->type == "I32" ? "I32" : "I64", 2, 1);
  weights.read_codes = [=](int row, std::span<const int> columns, std::uint8_t* out) {
    for (const int column : columns) {
      *out++ = is_packed ? codes.along_row(row, column, bits)
                         : (codes.at<std::int8_t>(row, column) + middle) & (2 * middle - 1);
    }
  };
  if (group.is_symmetric) return assemble(std::move(weights), {codes, scales});

  const checkpoint::Tensor* stored = module.find("weight_zero_point");
  const bool has_packed_zeros = stored != nullptr && stored->type == "I32";
  const Table zeros = module.take("weight_zero_point", has_packed_zeros ? "I32" : "I8",
                                  has_packed_zeros ? words_for(scales.rows(), bits) : scales.rows(),
                                  scales.columns());
  weights.zero_point = [=, block_rows = group.block.rows](int row, int index) {
    return has_packed_zeros ? zeros.down_column(index, row / block_rows, bits)
                            : zeros.at<std::int8_t>(row / block_rows, index) + middle;
  };
  return assemble(std::move(weights), {codes, scales, zeros});
}

}  // namespace

Scheme read_compressed_tensors(const Fields& settings) {
  check_keys(settings, {"config_groups dequantize format global_compression_ratio ignore "
                        "kv_cache_scheme provider quant_method quantization_status run_compressed "
                        "sparsity_config use_optimized_inference version"});
  check_format(settings);
  if (const auto sparsity = settings.child("sparsity_config"))
    read_choice(*sparsity, "format", {"dense"});
  std::vector<Group> groups;
  if (const auto entries = settings.child("config_groups")) {
    for (const std::string& key : entries->keys()) {
      if (const auto entry = entries->child(key); entry && entry->has("weights"))
        groups.push_back(read_group(*entry));
    }
  }
  Scheme scheme{{"compressed-tensors", groups.empty() ? "none" : recipe_name_of(groups[0])},
                [groups](StoredModule& module) {
                  const Group& group = group_of(module, groups);
                  return group.is_float ? read_floats(module, group) : read_integers(module, group);
                }};
  if (const auto cache = settings.child("kv_cache_scheme");
      cache && read_choice(*cache, "type", {"int", "float"}) == "int") {
    scheme.cache_type = ops::CacheType::Int8;
  }
  return scheme;
}

}  // namespace chaski::model
