#include <cmath>
#include <numeric>

#include "backend/cpu/matmul/dispatcher.h"
#include "base/random.h"
#include "support/formats.h"
#include "support/kernel_paths.h"

namespace chaski::backend::cpu {
namespace {

using quant::TileFormat;
using testing::all_formats;

// Neither fills a band or a span.
constexpr int kRows = 75;
constexpr int kColumns = 352;

FloatRows random_inputs(int tokens, int columns) {
  FloatRows inputs(tokens, columns);
  for (int token = 0; token < tokens; ++token) {
    for (int i = 0; i < columns; ++i) {
      inputs.row(token)[i] = static_cast<float>(2 * random_fraction(token, i) - 1);
    }
  }
  return inputs;
}

class Matmul {
 public:
  Matmul(const Kernels& kernels, const ops::LinearWeights& linear, FloatType dtype, int threads = 1,
         bool is_in_file = false)
      : pool_(threads),
        weights_(is_in_file ? PackedMatrix(linear)
                            : PackedMatrix(linear, {kernels, pool_}, progress_)),
        matmuls_(kernels, pool_, dtype, 300, weights_.columns()),
        rows_(weights_.bands().back().first_row + weights_.bands().back().rows) {}

  std::vector<float> of(const FloatRows& inputs, int first, int count) {
    FloatRows out(count, rows_);
    matmuls_.multiply({inputs, first, count}, weights_, MatmulDispatcher::Write::Replace, out);
    std::vector<float> flat;
    for (int token = 0; token < count; ++token) {
      flat.insert(flat.end(), out.row(token), out.row(token) + rows_);
    }
    return flat;
  }

  const PackedMatrix& weights() const { return weights_; }

 private:
  Progress progress_{"packing", 1};
  ThreadPool pool_;
  PackedMatrix weights_;
  MatmulDispatcher matmuls_;
  int rows_;
};

std::vector<float> exact_row(const quant::WeightRows& source, int row) {
  std::vector<float> weights(source.columns());
  dequantize_row(source, row, weights);
  return weights;
}

/// `input_error` bounds how far rounding may move an input.
void expect_matmul(const std::vector<float>& got, const quant::WeightRows& source,
                   const FloatRows& inputs, double input_error) {
  for (int row = 0; row < source.rows(); ++row) {
    const std::vector<float> weights = exact_row(source, row);
    const double norm =
        std::sqrt(std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0));
    for (std::size_t token = 0; token < got.size() / source.rows(); ++token) {
      const double sum = std::inner_product(weights.begin(), weights.end(), inputs.row(token), 0.0);
      // Independent errors add up as a norm; this is five deviations.
      ASSERT_NEAR(got[token * source.rows() + row], sum, 3 * input_error * norm) << "row " << row;
    }
  }
}

/// Every format, and those with scales of two levels again in whole spans, which have a kernel of
/// their own.
std::vector<std::pair<quant::Format, int>> formats_and_columns() {
  std::vector<std::pair<quant::Format, int>> all;
  for (const quant::Format& format : all_formats()) all.emplace_back(format, kColumns);
  for (const quant::Format& format : all_formats()) {
    const auto* tile = std::get_if<TileFormat>(&format.encoding);
    if (tile != nullptr && tile->two_level) all.emplace_back(format, 2 * kSpanColumns);
  }
  return all;
}

using Matmuls = testing::OnEachPath;
CHASKI_ON_EACH_PATH(Matmuls);

TEST_P(Matmuls, MatchSumsInDouble) {
  for (int index = 0; const auto& [format, columns] : formats_and_columns()) {
    SCOPED_TRACE(index++);
    const FloatRows inputs = random_inputs(7, columns);
    const quant::Weights source = quant::random_rows(kRows, columns, format, 1);
    expect_matmul(Matmul(kernels(), {{source}}, FloatType::F32).of(inputs, 0, 7), *source, inputs,
                  2e-6);
    expect_matmul(Matmul(kernels(), {{source}}, FloatType::F16).of(inputs, 0, 7), *source, inputs,
                  1.0 / 254);
  }
}

TEST_P(Matmuls, GiveATokenTheSameBitsInAnyCompany) {
  constexpr int kTokens = 270;
  for (int index = 0; const auto& [format, columns] : formats_and_columns()) {
    SCOPED_TRACE(index++);
    const FloatRows inputs = random_inputs(kTokens, columns);
    const ops::LinearWeights linear{{quant::random_rows(kRows, columns, format, 2)}};
    const std::vector<float> together =
        Matmul(kernels(), linear, FloatType::F16, 3).of(inputs, 0, kTokens);
    Matmul matmul(kernels(), linear, FloatType::F16);
    for (int first = 0, count = 1; first + count <= kTokens; first += count++) {
      ASSERT_EQ(
          matmul.of(inputs, first, count),
          std::vector(together.begin() + first * kRows, together.begin() + (first + count) * kRows))
          << count << " tokens";
    }
  }
}

TEST_P(Matmuls, GiveTheSameBitsWhicheverPipesTheCoreHas) {
  constexpr int kTokens = 70;
  const FloatRows inputs = random_inputs(kTokens, kSpanColumns);
  BandRunner runner(kernels(), 1, FloatType::F16, kSpanColumns);
  const Pages spans(kTokens * span_bytes(InputFormat::Type::Float32), Pages::Size::Small);
  const Pages scratch(kMatmulScratchBytes, Pages::Size::Small);
  for (const quant::Format& format : all_formats()) {
    const auto* tile = std::get_if<TileFormat>(&format.encoding);
    if (tile == nullptr) continue;
    const Matmul packed(kernels(), {{quant::random_rows(kBandRows, kSpanColumns, format, 2)}},
                        FloatType::F16);
    const PreparedInput input =
        runner.input_for(packed.weights().segments()[0], spans.data(), kTokens);
    for (int token = 0; token < kTokens; ++token)
      runner.prepare(inputs.row(token), kSpanColumns, input, token, 0);
    const auto sums_of = [&](int tokens, bool has_spare_pipes) {
      FloatRows sums(1, tokens * kBandRows);
      kernels().multiply({.tile = tile,
                          .weights = packed.weights().bands()[0].bytes,
                          .columns = kSpanColumns,
                          .has_spare_pipes = has_spare_pipes,
                          .input_format = input.format,
                          .inputs = input.spans,
                          .tokens = tokens,
                          .sums = sums.row(0),
                          .scratch = scratch.data()});
      return std::vector(sums.row(0), sums.row(0) + tokens * kBandRows);
    };
    for (const int tokens : {1, 8, 20, kTokens})
      ASSERT_EQ(sums_of(tokens, false), sums_of(tokens, true)) << format.name << ", " << tokens;
  }
}

TEST_P(Matmuls, GiveTheSameBitsFromTheFile) {
  const FloatRows inputs = random_inputs(27, kColumns);
  for (int index = 0; const quant::Format& format : all_formats()) {
    SCOPED_TRACE(index++);
    const ops::LinearWeights linear{
        {quant::random_rows(kRows, kColumns, format, 2),
         quant::random_rows(3, kColumns, quant::format_of(FloatType::F32), 3)}};
    Matmul packed(kernels(), linear, FloatType::F16);
    Matmul left(kernels(), linear, FloatType::F16, 2, true);
    for (const int count : {1, 27})
      ASSERT_EQ(left.of(inputs, 0, count), packed.of(inputs, 0, count));
    std::vector<float> row(kColumns);
    left.weights().read_row(kRows - 1, row.data());
    EXPECT_EQ(row, exact_row(*linear.segments[0], kRows - 1));
  }
}

TEST_P(Matmuls, DoNotSaturateOnTheLargestCodesAndInputs) {
  struct Extreme final : quant::WeightRows {
    using WeightRows::WeightRows;
    void read_tile(int row, int /*index*/, quant::Tile& tile) const override {
      tile.codes.fill(row % 2 == 0 ? 0 : (1 << std::get<TileFormat>(encoding()).code_bits) - 1);
      tile.scales.coarse.fill(1);
      tile.scales.fine.fill(row % 4 < 2 ? 127 : -128);
      tile.offsets = {};
    }
  };
  for (const auto& [format, columns] : formats_and_columns()) {
    FloatRows inputs(2, columns);
    std::fill_n(inputs.row(0), columns, 1.0F);
    std::fill_n(inputs.row(1), columns, -1.0F);
    if (!std::holds_alternative<TileFormat>(format.encoding)) continue;
    const auto source = std::make_shared<Extreme>(Extreme::Shape{4, columns, format.encoding});
    expect_matmul(Matmul(kernels(), {{source}}, FloatType::F16).of(inputs, 0, 2), *source, inputs,
                  1e-5);
  }
}

TEST_P(Matmuls, StackSegmentsOfDifferentFormatsAndAddTheBias) {
  const FloatRows inputs = random_inputs(1, 256);
  ops::LinearWeights stacked;
  std::vector<float> expected;
  for (const char* name : {"Q4_K", "BF16", "Q6_K"}) {
    stacked.segments.push_back(quant::random_rows(24, 256, *quant::find_format(name), 3));
    for (const float sum :
         Matmul(kernels(), {{stacked.segments.back()}}, FloatType::F16).of(inputs, 0, 1)) {
      stacked.bias.push_back(static_cast<float>(expected.size()));
      expected.push_back(sum + stacked.bias.back());
    }
  }
  const std::vector<float> got = Matmul(kernels(), stacked, FloatType::F16).of(inputs, 0, 1);
  for (std::size_t row = 0; row < got.size(); ++row) EXPECT_NEAR(got[row], expected[row], 1e-3);
}

TEST_P(Matmuls, FollowGroupsInAnyOrderAndOfAnySize) {
  const FloatRows inputs = random_inputs(30, kColumns);
  ops::LinearWeights stacked;
  std::vector<std::vector<float>> apart;
  for (const int groups : {3, 7, 7}) {
    const quant::GroupedWeights grouped = testing::scattered_groups(kRows, kColumns, groups);
    const quant::Weights source = quant::grouped_rows(grouped);
    for (int column = 0; const float weight : exact_row(*source, 9)) {
      const int group = grouped.group_of_column[column];
      const int level = testing::scattered_code(9, column++) - grouped.zero_point(9, group);
      EXPECT_NEAR(weight, grouped.scale(9, group) * level, 1e-6);
    }
    apart.push_back(Matmul(kernels(), {{source}}, FloatType::F16).of(inputs, 0, 30));
    expect_matmul(apart.back(), *source, inputs, 1.0 / 254);
    stacked.segments.push_back(source);
  }
  const std::vector<float> together =
      Matmul(kernels(), stacked, FloatType::F16, 2).of(inputs, 0, 30);
  for (std::size_t i = 0; i < together.size(); ++i)
    ASSERT_EQ(together[i], apart[i / kRows % 3][i / kRows / 3 * kRows + i % kRows]);
}

TEST_P(Matmuls, PassOnANaN) {
  for (const auto& [format, columns] : formats_and_columns()) {
    FloatRows inputs = random_inputs(1, columns);
    inputs.row(0)[40] = NAN;
    const ops::LinearWeights linear{{quant::random_rows(kRows, columns, format, 4)}};
    EXPECT_TRUE(std::isnan(Matmul(kernels(), linear, FloatType::F16).of(inputs, 0, 1)[5]))
        << format.name;
  }
}

/// One band of bfloat16 in which every `period`-th weight has any bits at all up to `largest_odd`.
quant::Weights band_with_odd_weights(int period, int largest_odd) {
  return quant::computed_rows(
      kBandRows, kColumns, FloatType::BF16, [=](int row, int first, std::span<float> weights) {
        for (float& weight : weights) {
          const std::uint64_t bits = random_bits(row, first++);
          const auto odd = static_cast<std::uint16_t>((bits >> 32) % (largest_odd + 1));
          weight = bits % period == 0 ? to_float(BFloat16{odd}) : 1.0F + (bits >> 8) % 127;
          if (bits >> 63 != 0) weight = -weight;
        }
      });
}

TEST_P(Matmuls, GiveTheSameBitsFromCompressedWeights) {
  constexpr int kOne = 0x3F80, kFarAbove = 0x7000;
  const FloatRows inputs = random_inputs(27, kColumns);
  // Few exceptions, many, zeros, too many, and outliers that make exceptions of the rest.
  for (const auto& [period, largest_odd, compresses] : {std::tuple(5000, kOne, true),
                                                        {30, kOne, true},
                                                        {50, 0, true},
                                                        {2, kOne, false},
                                                        {300, kFarAbove, false}}) {
    SCOPED_TRACE(period);
    const ops::LinearWeights linear{
        {band_with_odd_weights(period, largest_odd), band_with_odd_weights(1000, kOne)}};
    for (const FloatType dtype : {FloatType::F32, FloatType::BF16}) {
      Matmul packed(kernels(), linear, dtype, 2), plain(kernels(), linear, dtype, 1, true);
      const bool can_compress = kernels().compress_span != nullptr;
      EXPECT_EQ(packed.weights().bands()[0].header_bytes > 0, compresses && can_compress);
      EXPECT_EQ(packed.weights().held_bytes() < 0.9 * packed.weights().bytes(), can_compress);
      for (const int count : {1, 2, 6, 7, 27})
        ASSERT_EQ(packed.of(inputs, 0, count), plain.of(inputs, 0, count)) << count << " tokens";
      std::vector<float> weights(kColumns);
      for (int row = 0; row < 2 * kBandRows; ++row) {
        packed.weights().read_row(row, weights.data());
        ASSERT_EQ(weights, exact_row(*linear.segments[row / kBandRows], row % kBandRows));
      }
    }
  }
}

TEST(PackedMatrix, LosesNothing) {
  for (const quant::Format& format : all_formats()) {
    const quant::Weights source = quant::random_rows(kRows, kColumns, format, 5);
    const Matmul matmul(choose_kernels("auto"), {{source}}, FloatType::F16);
    std::vector<float> weights(kColumns);
    for (int row = 0; row < kRows; ++row) {
      matmul.weights().read_row(row, weights.data());
      ASSERT_EQ(weights, exact_row(*source, row)) << format.name;
    }
  }
}

}  // namespace
}  // namespace chaski::backend::cpu
