#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "quant/weight_rows.h"

namespace chaski::quant {

/// weight = scale × (code − zero point), where columns belong to groups in any order. That is GPTQ,
/// AWQ, compressed-tensors and FP8, which differ only in where they keep these.
struct GroupedWeights {
  std::string format;
  int rows;
  int bits;
  std::vector<int> group_of_column;
  bool fp8 = false;
  bool has_half_scales = false;
  std::optional<float> input_scale;  ///< see WeightRows::Shape

  std::function<void(int row, std::span<const int> columns, std::uint8_t* codes)> read_codes;
  std::function<float(int row, int group)> scale;
  std::function<int(int row, int group)> zero_point;  ///< null if it is always the middle code
  std::function<void()> release;
};

/// Puts each group's columns together, and pads groups of awkward sizes.
Weights grouped_rows(GroupedWeights weights);

}  // namespace chaski::quant
