#pragma once

#include <vector>

#include "base/random.h"
#include "quant/grouped_rows.h"

namespace chaski::testing {

/// The stored formats, and each other shape that a tile can take.
inline std::vector<quant::Format> all_formats() {
  using quant::TileFormat;
  std::vector<quant::Format> formats(quant::formats().begin(), quant::formats().end());
  const std::array<std::uint8_t, 16> table = {1,   24,  45,  63,  79,  93,  106, 118,
                                              129, 141, 153, 166, 181, 197, 217, 241};
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {16, 32}) {
      const TileFormat plain{bits, group, group == 16 ? 0 : 1 << (bits - 1), group == 16, bits < 5};
      formats.push_back({"plain", 0, 0, plain});
      if (bits <= 4) {
        formats.push_back({"table", 0, 0, TileFormat{bits, group, 128, false, true, table}});
      }
    }
    for (const int group : {16, 128, 256}) {
      formats.push_back({"zero points", 0, 0,
                         TileFormat{.code_bits = bits,
                                    .group = group,
                                    .zero = 1 << (bits - 1),
                                    .has_offset = true,
                                    .zero_points = true,
                                    .wide = bits % 2 == 0}});
    }
  }
  for (const int group : {16, 64, 256}) {
    formats.push_back({"FP8", 0, 0, TileFormat{.group = group, .wide = group != 64, .fp8 = true}});
    formats.push_back({"symmetric", 0, 0, TileFormat{.code_bits = 4, .group = group, .zero = 8}});
  }
  return formats;
}

inline int scattered_code(int row, int column) {
  return static_cast<int>(random_bits(row, column) % 16);
}

/// As GPTQ's act-order gives, but in groups of ragged sizes.
inline quant::GroupedWeights scattered_groups(int rows, int columns, int groups) {
  std::vector<int> group_of_column(columns);
  for (int column = 0; column < columns; ++column)
    group_of_column[column] = random_bits(groups, column) % groups;
  return {
      .rows = rows,
      .bits = 4,
      .group_of_column = group_of_column,
      .read_codes =
          [](int row, std::span<const int> wanted, std::uint8_t* out) {
            for (const int column : wanted) *out++ = scattered_code(row, column);
          },
      .scale = [](int row, int group) { return 0.01F * static_cast<float>(1 + (row + group) % 5); },
      .zero_point = scattered_code,
      .release = [] {}};
}

}  // namespace chaski::testing
