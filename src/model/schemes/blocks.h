#pragma once

#include "model/schemes/stored_module.h"

// What FP8 and compressed-tensors share: matrices kept by rows, with a scale for each block.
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

}  // namespace chaski::model
