#include "support/overflow.h"

#include <array>
#include <cstdint>

#include "quant/gguf_blocks.h"
#include "support/refusal.h"

namespace chaski::testing {
namespace {

using ops::CacheType;

TEST(Overflow, InAFloat16CacheFailsOneRequest) {
  for (const int row : {kKeyRow, kValueRow})
    expect_lone_failure(model_with_outlier(row, FloatType::F16, CacheType::F16), "cpu", 0,
                        "float16");
}

TEST(Overflow, OtherCachesHoldTheSameValue) {
  for (const CacheType cache : {CacheType::BF16, CacheType::Int8, CacheType::Fp8}) {
    Engine engine(model_with_outlier(kValueRow, FloatType::BF16, cache),
                  {.device = "cpu", .threads = 1});
    EXPECT_EQ(reply_to(engine, {{1, kOutlier, 2}, {.max_tokens = 2}}).token_ids.size(), 2);
  }
}

TEST(Overflow, OfFloat32FailsOneRequestWithAnyCache) {
  for (const CacheType cache : {CacheType::F32, CacheType::BF16, CacheType::Int8, CacheType::Fp8}) {
    model::Model model = model_with_outlier(kValueRow, FloatType::F32, cache);
    model.weights.layers[0].attention_norm.scale[0] = 1e35F;
    expect_lone_failure(model, "cpu", 0);
    if (cache == CacheType::BF16) expect_lone_failure(model, "cpu", 0, "bfloat16");
  }
}

quant::Weights constant_rows(float weight) {
  return quant::computed_rows(1, 32, FloatType::F32, [=](int, int, std::span<float> weights) {
    std::ranges::fill(weights, weight);
  });
}

TEST(Overflow, WeightsAndScalesThatFloat16CannotHoldAreRefused) {
  std::array<float, 32> weights{};
  const auto read = [&](const quant::Weights& rows) { quant::dequantize_row(*rows, 0, weights); };
  read(quant::converted(constant_rows(65504), FloatType::F16));
  EXPECT_EQ(weights[0], 65504);
  EXPECT_THAT([&] { read(quant::converted(constant_rows(7e4), FloatType::F16)); },
              refuses_with("--dtype bfloat16"));

  const quant::TileFormat format{.code_bits = 4, .group = 32, .zero = 8};
  EXPECT_THAT([&] { read(quant::rounded_rows(constant_rows(1e6), format, "w4")); },
              refuses_with("--quantization"));
  weights.fill(1e6);
  std::array<std::uint8_t, 18> block{};
  EXPECT_THAT([&] { quant::encode_q4_0(weights.data(), block.data()); },
              refuses_with("--quantization"));
}

}  // namespace
}  // namespace chaski::testing
