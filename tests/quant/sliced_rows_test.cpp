#include <gtest/gtest.h>

#include "support/formats.h"

namespace chaski::quant {
namespace {

std::vector<float> values_of(const WeightRows& source, int row) {
  std::vector<float> values(source.columns());
  dequantize_row(source, row, values);
  return values;
}

void expect_slices_keep_values(const Weights& whole) {
  const int width = whole->columns();
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    const int unit = 1 << seed % 9;
    const int first = static_cast<int>(random_bits(seed, 0) % width) / unit * unit;
    const Range columns{first, 1 + static_cast<int>(random_bits(seed, 1) % (width - first))};
    const Weights part = sliced_rows(sliced_columns(whole, columns), {2, 3});
    ASSERT_LE(part->shape().stored_columns(), max_stored_columns(width));
    const std::vector<float> all = values_of(*whole, 3);
    ASSERT_EQ(values_of(*part, 1), std::vector(all.begin() + first, all.begin() + columns.end()))
        << whole->shape().format << ", " << columns.count << " columns from " << first;
  }
}

TEST(SlicedRows, KeepTheValuesOfEveryFormatWhereverTheyAreCut) {
  for (const Format& format : testing::all_formats())
    expect_slices_keep_values(random_rows(5, 768, format, 1));
}

TEST(SlicedRows, KeepTheValuesOfScatteredGroups) {
  for (const int groups : {1, 5, 22})
    expect_slices_keep_values(grouped_rows(testing::scattered_groups(5, 704, groups)));
}

TEST(SlicedRows, KeepTheValuesThatRoundingGaveTheWhole) {
  const Weights floats = random_rows(5, 700, {"F32", 1, 4, FloatType::F32}, 1);
  expect_slices_keep_values(rounded_rows(floats, {.code_bits = 4, .group = 128, .zero = 8}, "W4"));
}

}  // namespace
}  // namespace chaski::quant
