#pragma once

#include "model/schemes/stored_module.h"

// What FP8, FP4 and compressed-tensors share: matrices kept by rows, with a scale for each block.
namespace chaski::model {

struct Block {
  int rows = kWhole;
  int columns = kWhole;
};

/// Two sizes, if the settings have them.
std::optional<Block> read_block(const Fields& settings, std::string_view key);

/// Sets the rows, the groups and the scales of `weights`.
Table take_block_scales(StoredModule& module, std::string_view part, Block block,
                        quant::GroupedWeights& weights);

quant::Weights read_fp8_module(StoredModule& module, std::string_view scale_part, Block block,
                               bool rounds_inputs);

quant::Weights read_mxfp4_module(StoredModule& module, std::string_view codes_part,
                                 std::string_view scales_part);

quant::Weights read_nvfp4_module(StoredModule& module, std::string_view codes_part,
                                 float matrix_scale);

}  // namespace chaski::model
