#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "base/numbers.h"

// The choices that kernels need to know of.
namespace chaski::ops {

inline constexpr int kMaxHeadSize = 1024;
inline constexpr int kMaxExperts = 4096;  ///< in a layer
inline constexpr int kNoWindow = std::numeric_limits<int>::max() / 2;

/// Only pooling heads have Tanh.
enum class Activation { Silu, Gelu, TanhGelu, Sigmoid, Tanh };

/// How a router's logits choose a token's experts and weigh them.
struct Routing {
  enum class Scores { Softmax, Sigmoid };

  int experts = 0, chosen = 0;
  Scores scores = Scores::Softmax;
  bool normalizes = true;  ///< the chosen scores are divided by their sum
  float scale = 1;         ///< and then multiplied by this
  /// Experts form equal runs, and are chosen from the runs whose two best scores add up highest.
  int groups = 1, chosen_groups = 1;

  bool operator==(const Routing&) const = default;
};

/// activation(gate) × up. With a `limit` it is gpt-oss's (u + 1) × g × sigmoid(slope × g) instead,
/// where g is the gate, at most the limit, and u is `up`, within ± the limit.
struct Gating {
  Activation activation = Activation::Silu;
  float limit = 0;
  float slope = 1;

  bool operator==(const Gating&) const = default;
};

struct Heads {
  int queries, kv;
  int size;

  /// How many query heads share a KV head.
  constexpr int group() const { return queries / kv; }
  constexpr int query_width() const { return queries * size; }
  constexpr int kv_width() const { return kv * size; }
  constexpr int qkv_width() const { return query_width() + 2 * kv_width(); }
  constexpr bool operator==(const Heads&) const = default;
};

/// Block-sparse attention. The keys of each `run` of positions are pooled into one index key, which
/// a token's index queries score. It sees the best runs, and the positions after the last whole
/// one.
struct IndexShape {
  int heads = 0;  ///< of queries; there is one key
  int size = 0;
  int run = 1;
  int chosen_runs = 0;

  constexpr int query_width() const { return heads * size; }
  /// The floats that the cache has for each position's share of an index key, which is padded.
  constexpr int cached_floats() const { return ((size + 15) / 16 * 16 + run - 1) / run; }
  constexpr bool operator==(const IndexShape&) const = default;
};

/// The first three are FloatType's. The others have a scale for each head of each token. Only the
/// CPU has Int16, which it takes in place of 16-bit floats.
enum class CacheType { F32, F16, BF16, Int8, Fp8, Int16 };

constexpr CacheType cache_type_of(FloatType type) {
  return static_cast<CacheType>(type);
}

constexpr bool has_scales(CacheType type) {
  return type == CacheType::Int8 || type == CacheType::Fp8 || type == CacheType::Int16;
}

constexpr std::string_view name_of(CacheType type) {
  if (type == CacheType::Int16) return "int16";
  if (has_scales(type)) return type == CacheType::Int8 ? "int8" : "fp8";
  return name_of(static_cast<FloatType>(type));
}

/// Of one key or value.
constexpr int cache_bytes(CacheType type, int head_size) {
  if (type == CacheType::Int16) return 2 * head_size + 4;
  return has_scales(type) ? head_size + 4 : head_size * size_of(static_cast<FloatType>(type));
}

/// The type of the index keys in a cache of this type.
constexpr FloatType index_type(CacheType type) {
  return type == CacheType::F32 ? FloatType::F32 : FloatType::F16;
}

/// Calls `visit` with a zero of the type of the cache's elements.
template <typename Visit>
void with_cache_type(CacheType type, const Visit& visit) {
  if (type == CacheType::Int8) return visit(std::int8_t{});
  if (type == CacheType::Fp8) return visit(Float8{});
  if (type == CacheType::Int16) return visit(std::int16_t{});
  with_float_type(static_cast<FloatType>(type), visit);
}

/// What one step of a layer's 8-bit keys and values is worth. With 0, each token gets its own.
struct CacheScales {
  float key = 0;
  float value = 0;
};

}  // namespace chaski::ops
