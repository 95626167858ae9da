#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "model/spec.h"
#include "model/weights.h"

namespace chaski::model {

/// What a model costs in bytes and in arithmetic, on any device.
struct Footprint {
  std::uint64_t parameters = 0;
  std::uint64_t active_parameters =
      0;  ///< without the experts that a token does not use, and n-gram tables
  std::uint64_t weight_bytes = 0;
  // Of the routed experts of all layers.
  std::uint64_t experts = 0;
  std::uint64_t expert_bytes = 0;
  std::map<std::string, std::uint64_t> bytes_by_format;  ///< of the matrices
  /// What every step reads: all but routed experts, and tables that are only looked up.
  std::uint64_t streamed_bytes = 0;
  std::uint64_t kv_bytes_per_token = 0;
  std::uint64_t state_step_bytes = 0;  ///< that a step reads and writes of each sequence's state
  std::uint64_t ngram_table_bytes =
      0;                               ///< which stay in their files, and are not in `weight_bytes`
  std::uint64_t draft_head_bytes = 0;  ///< its share of `weight_bytes`
  std::uint64_t draft_step_bytes = 0;  ///< that the draft head reads to guess one token

  // An operation is a multiplication or an addition.
  std::uint64_t token_operations = 0;
  /// More for each token that is scored: the head, and what follows the last attention.
  std::uint64_t output_operations = 0;
  std::uint64_t attention_operations = 0;  ///< for each pair of a token and one that it sees
  std::uint64_t recurrent_operations = 0;  ///< for each token, on the delta nets' states

  /// The bytes of so many routed experts.
  double bytes_of_experts(double count) const {
    return experts == 0 ? 0
                        : count * static_cast<double>(expert_bytes) / static_cast<double>(experts);
  }
};

/// How many of a layer's experts a step of so many rows reads, if every expert is as likely.
double touched_experts(const ops::Routing& routing, double rows);
/// The same over all layers.
double touched_experts(const ModelSpec& spec, double rows);

/// The bytes of weights that such a step reads.
double step_bytes(const ModelSpec& spec, const Footprint& footprint, double rows);

/// The KV cache's bytes for one sequence of so many tokens.
std::uint64_t kv_bytes_for(const ModelSpec& spec, ops::CacheType cache_type, int tokens);

// These two are means over the attention layers.
/// How many positions the last of so many tokens sees.
double visible_positions(const ModelSpec& spec, double tokens);
/// How many pairs of a token and one that it sees a prompt has.
double attended_pairs(const ModelSpec& spec, double tokens);

Footprint footprint_of(const ModelSpec& spec, const ModelWeights& weights,
                       ops::CacheType cache_type);

}  // namespace chaski::model
