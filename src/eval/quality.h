#pragma once

#include <cstdint>
#include <optional>

#include "chaski/options.h"
#include "eval/windows.h"

namespace chaski::eval {

struct Estimate {
  double value;
  double error;  ///< one standard error, taking tokens to be independent
};

/// A model against a reference, token by token.
struct Comparison {
  Estimate reference_perplexity;
  Estimate kl;  ///< KL(reference ‖ model) in nats, the mean
  double median_kl, p99_kl, max_kl;
  Estimate top1_agreement;  ///< the share of places where both find the same token likeliest
};

struct Quality {
  int window;  ///< tokens
  int windows;
  std::int64_t scored_tokens;
  Estimate perplexity;
  std::optional<Comparison> comparison;
};

/// `max_model_len` is the window. With a `reference`, both models are in memory at once.
Quality measure_quality(const TextOptions& text, const EngineOptions& options,
                        const std::optional<ModelOptions>& reference = {});

}  // namespace chaski::eval
