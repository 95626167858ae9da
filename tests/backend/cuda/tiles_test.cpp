#include "backend/cuda/matmul/device_matrix.h"
#include "both_devices.h"
#include "model/linear.h"
#include "model/loading/recipes.h"
#include "support/formats.h"

namespace chaski::testing {
namespace {

using RoundingAtLoad = OnEachTarget;
CHASKI_ON_A_CARD(RoundingAtLoad);
using TileMatmuls = OnEachTarget;
CHASKI_ON_EVERY_DEVICE(TileMatmuls);

// Neither fills a strip, a chunk or a tile.
constexpr int kTileOutputs = 75;
constexpr int kColumns = 352;
constexpr std::array kTileTokenCounts = {1, 7, 16, 33, 300};

const quant::Format& format_named(std::string_view name) {
  return *quant::find_format(name);
}

/// Without the scale that would have its inputs rounded.
quant::Weights weight_only(int rows, int columns, const quant::Format& format, std::uint64_t key) {
  struct WeightOnly final : quant::WeightRows {
    explicit WeightOnly(const quant::Weights& rows)
        : WeightRows({rows->rows(), rows->columns(), rows->encoding()}), source(rows) {}
    void read_tile(int row, int index, quant::Tile& tile) const override {
      source->read_tile(row, index, tile);
    }
    quant::Weights source;
  };
  const quant::Weights source = quant::random_rows(rows, columns, format, key);
  return source->is_float() ? source : std::make_shared<WeightOnly>(source);
}

ops::LinearWeights with_bias(std::vector<quant::Weights> segments) {
  int rows = 0;
  for (const quant::Weights& segment : segments) rows += segment->rows();
  return {std::move(segments), random_floats(rows, 9, 0.25)};
}

void multiply(Device& device, const ops::LinearWeights& linear, std::span<const int> token_counts,
              const ops::LinearWeights* gate = nullptr, bool adds = false) {
  const int columns = linear.segments[0]->columns();
  const int outputs = static_cast<int>(linear.bias.size());
  const auto& weights = device.load(linear);
  const auto* gate_weights = gate != nullptr ? &device.load(*gate) : nullptr;
  View in = device.rows(columns);
  View out = device.rows(outputs, {}, adds ? Precision::Residual : Precision::Operand);
  for (const int rows : token_counts) {
    const Step step = step_of(rows);
    device.begin(step);
    in.rows = out.rows = rows;
    device.write(random_floats(rows * columns, rows), in);
    device.write(random_floats(rows * outputs, 3, 0.25), out);
    if (gate != nullptr) {
      device->activated_linear(in, gate_weights, weights, ops::Activation::Silu, out);
    } else {
      adds ? device->add_linear(in, weights, out) : device->linear(in, weights, out);
    }
    device.keep(out, outputs);
    device.end();
  }
}

void look_up(Device& device, const quant::Weights& table) {
  Step step = step_of(table->rows());
  std::iota(step.tokens.begin(), step.tokens.end(), 0);
  device.begin(step);
  const View out = device.rows(table->columns(), {}, Precision::Residual);
  device->embed(device.load(ops::LinearWeights{{table}}), {0, table->rows()}, out);
  device.keep(out, table->columns());
  device.end();
}

TEST_P(TileMatmuls, AgreeInEveryFormatAtEachNumberOfTokens) {
  for (int index = 0; const quant::Format& format : all_formats()) {
    SCOPED_TRACE(index++);
    const ops::LinearWeights linear = with_bias({weight_only(kTileOutputs, kColumns, format, 1)});
    expect_alike(workload_with(), 6,
                 [&](Device& device) { multiply(device, linear, kTileTokenCounts); });
  }
}

TEST_P(TileMatmuls, EmbedFromEveryFormat) {
  for (int index = 0; const quant::Format& format : all_formats()) {
    SCOPED_TRACE(index++);
    expect_alike(workload_with(), 3,
                 [&](Device& device) { look_up(device, weight_only(19, 544, format, 2)); });
  }
}

TEST_P(TileMatmuls, AddOrEndInAGateOfAnyFormat) {
  const std::array token_counts = {2, 16, 17, 80, 300};
  const ops::LinearWeights up =
      with_bias({weight_only(kTileOutputs, kColumns, format_named("Q4_K"), 1)});
  expect_alike(workload_with(), 6,
               [&](Device& device) { multiply(device, up, token_counts, nullptr, true); });
  for (const char* name : {"Q4_K", "Q6_K", "BF16"}) {
    const ops::LinearWeights gate =
        with_bias({weight_only(kTileOutputs, kColumns, format_named(name), 2)});
    expect_alike(workload_with(), 20,
                 [&](Device& device) { multiply(device, up, token_counts, &gate); });
  }
}

TEST_P(TileMatmuls, ShareOutLongRowsAndJoinThemAgain) {
  const auto linear = [](std::uint64_t key) {
    return with_bias({weight_only(20, 8300, format_named("Q5_0"), key)});
  };
  const ops::LinearWeights gate = linear(2);
  expect_alike(workload_with(), 6,
               [&](Device& device) { multiply(device, linear(1), std::array{1, 9, 17, 65, 1}); });
  expect_alike(workload_with(), 20,
               [&](Device& device) { multiply(device, linear(1), std::array{3, 33}, &gate); });
}

TEST_P(TileMatmuls, TakeAFewTokensThroughLongRowsOfEachCommon4BitFormat) {
  const quant::TileFormat awq{
      .code_bits = 4, .group = 128, .zero = 8, .has_offset = true, .zero_points = true};
  for (const quant::Format& format :
       {format_named("Q4_0"), format_named("Q4_K"), format_named("MXFP4"), {"AWQ", 0, 0, awq}}) {
    SCOPED_TRACE(format.name);
    const auto linear = [&](std::uint64_t key) {
      return with_bias({weight_only(20, 4480, format, key)});
    };
    const ops::LinearWeights gate = linear(2);
    expect_alike(workload_with(), 6, [&](Device& device) {
      multiply(device, linear(1), std::array{1, 4, 8}, nullptr, true);
    });
    expect_alike(workload_with(), 20,
                 [&](Device& device) { multiply(device, linear(1), std::array{3, 5}, &gate); });
  }
}

TEST_P(TileMatmuls, UnpackALargeMatrixInSeveralPanels) {
  const ops::LinearWeights linear = with_bias({weight_only(600, 4096, format_named("Q4_0"), 1)});
  expect_alike(workload_with(), 6,
               [&](Device& device) { multiply(device, linear, std::array{257}, nullptr, true); });
}

TEST_P(TileMatmuls, TakeSegmentsOfMixedFormatsAndOrders) {
  const auto of = [](std::string_view name, int rows) {
    return weight_only(rows, kColumns, format_named(name), rows);
  };
  const auto ordered = [](int rows, int groups) {
    return quant::grouped_rows(scattered_groups(rows, kColumns, groups));
  };
  const std::vector<std::pair<std::vector<quant::Weights>, int>> cases = {
      {{of("Q4_K", 41), of("Q4_K", 23), of("F32", 64), of("Q6_K", 9)}, 3},
      {{ordered(50, 7), ordered(14, 7), ordered(20, 3)}, 2},
      {{of("Q4_K", 24), of("Q6_K", 24)}, 1}};
  for (const auto& [segments, stacks] : cases) {
    const ops::LinearWeights linear = with_bias(segments);
    EXPECT_EQ(backend::cuda::stacks_of(linear, type()).size(), stacks);
    expect_alike(workload_with(), 9,
                 [&](Device& device) { multiply(device, linear, kTileTokenCounts); });
  }
  const ops::LinearWeights up = with_bias({ordered(kTileOutputs, 7)});
  for (const int groups : {7, 3}) {
    const ops::LinearWeights gate = with_bias({ordered(kTileOutputs, groups)});
    expect_alike(workload_with(), 40,
                 [&](Device& device) { multiply(device, up, std::array{5}, &gate); });
  }
}

TEST_P(RoundingAtLoad, GivesTheHostsBits) {
  for (const char* recipe : {"w8a16", "w4a16"}) {
    for (const auto& [columns, stored] : {std::pair{384, "F32"}, {192, "BF16"}, {4200, "F16"}}) {
      const auto tile =
          std::get<quant::TileFormat>(model::load_time_format(recipe, columns)->encoding);
      const quant::Weights rounded = quant::rounded_rows(
          quant::random_rows(19, columns, format_named(stored), 1), tile, recipe);
      Device on_card(workload_with(), type(), "cuda");
      Device on_host(workload_with(), type(), "cuda");
      look_up(on_card, rounded);
      // A slice hides the floats.
      look_up(on_host, model::slice({{rounded}}, 0, 19).segments[0]);
      EXPECT_TRUE(on_card.kept() == on_host.kept()) << recipe << " from " << stored;
      expect_alike(workload_with(), 6, [&](Device& device) {
        multiply(device, with_bias({rounded, rounded}), std::array{2});
      });
    }
  }
}

TEST_P(RoundingAtLoad, GivesFp8AScaleForEachRow) {
  const quant::Weights source = quant::random_rows(19, kColumns, format_named("BF16"), 1);
  const auto tile = std::get<quant::TileFormat>(model::load_time_format("fp8", kColumns)->encoding);
  const auto by_row = [&](int row, int first, std::span<float> weights) {
    Floats whole(kColumns);
    std::vector<std::uint8_t> codes(kColumns);
    dequantize_row(*source, row, whole);
    const float scale = quant::round_to_fp8(whole, codes.data());
    for (float& weight : weights) weight = scale * to_float(Float8{codes[first++]});
  };
  expect_alike(workload_with(), 2, [&](Device& device) {
    look_up(device, device.is_cpu() ? quant::computed_rows(19, kColumns, FloatType::F32, by_row)
                                    : quant::rounded_rows(source, tile, "FP8"));
  });
}

}  // namespace
}  // namespace chaski::testing
