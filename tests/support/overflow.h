#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "support/tiny_model.h"

namespace chaski::testing {

inline constexpr TokenId kOutlier = 299;

/// In its first layer, kOutlier alone gives about 128,000 in `row` of Q, K and V.
inline model::Model model_with_outlier(int row, FloatType dtype, ops::CacheType cache) {
  model::Model model = tiny_model("F16", dtype);
  model.cache_type = cache;
  const auto edit = [](quant::Weights& rows, auto change) {
    const auto read = [source = rows, change](int own, int first, std::span<float> weights) {
      quant::read_exact(*source, own, first, weights);
      for (int i = 0; i < std::ssize(weights); ++i) weights[i] = change(own, first + i, weights[i]);
    };
    rows = quant::computed_rows(rows->rows(), rows->columns(), FloatType::F16, read);
  };
  edit(model.weights.embedding.segments[0], [](int token, int column, float weight) {
    if (column == 0) return token == kOutlier ? 1.0F : 0.0F;
    return token == kOutlier ? 0 : weight;
  });
  model::LayerWeights& layer = model.weights.layers[0];
  layer.attention_norm.scale[0] = 1;
  for (quant::Weights& segment : layer.at(model::Part::Qkv).segments) {
    edit(segment, [row](int own, int column, float weight) {
      return own == row && column == 0 ? 8000 : weight;
    });
    row -= segment->rows();
  }
  return model;
}

inline std::vector<float> logprobs_of(const Completion& reply) {
  std::vector<float> logprobs(reply.scores.size());
  std::ranges::transform(reply.scores, logprobs.begin(), &TokenScore::logprob);
  return logprobs;
}

/// The request with kOutlier fails. One beside it, one that shares the blocks before the outlier,
/// and one that reuses its blocks are as they are on an engine that never saw it.
inline void expect_lone_failure(const model::Model& model, const std::string& device,
                                double tolerance, const std::string& kv_cache_dtype = "auto") {
  EngineOptions options{.device = device,
                        .threads = 1,
                        .max_model_len = 64,
                        .max_num_seqs = 4,
                        .max_num_batched_tokens = 64,
                        .num_gpu_blocks_override = 4};
  options.kv_cache_dtype = kv_cache_dtype;
  const SamplingParams sampling{.max_tokens = 2, .temperature = 0, .logprobs = 0};
  Request bad{random_tokens(24, 1), sampling}, sharing = bad;
  bad.prompt[20] = kOutlier;
  const Request beside{random_tokens(5, 2), sampling}, reusing{random_tokens(50, 3), sampling};

  Engine engine(model, options), clean(model, options);
  const auto expect_sound = [&](const Completion& reply, const Request& request) {
    const std::vector<float> ours = logprobs_of(reply),
                             right = logprobs_of(reply_to(clean, request));
    ASSERT_EQ(ours.size(), 2) << reply.error;
    ASSERT_EQ(right.size(), 2);
    for (int i = 0; i < 2; ++i) EXPECT_NEAR(ours[i], right[i], tolerance);
  };
  const auto together = engine.generate({bad, beside});
  EXPECT_EQ(together[0][0].finish_reason, FinishReason::Error);
  EXPECT_TRUE(together[0][0].token_ids.empty());
  expect_sound(together[1][0], beside);
  const Completion shared = reply_to(engine, sharing);
  EXPECT_EQ(shared.cached_tokens, 16);
  expect_sound(shared, sharing);
  expect_sound(reply_to(engine, reusing), reusing);
}

/// Rows of Q, K and V.
inline constexpr int kQueryRow = 31, kKeyRow = 256 + 31, kValueRow = 256 + 128 + 31;

}  // namespace chaski::testing
