#include "model/spec.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "base/units.h"

namespace chaski::model {
namespace {

// Far above any published model, and low enough that sums of sizes stay within an int.
constexpr int kMaxSize = 1 << 24;
constexpr int kMaxLayers = 4096;

int scaled_context(const ModelSpec& spec) {
  const double scaled = std::min<double>(spec.rope.original_context * spec.rope.factor, kMaxSize);
  return std::max(spec.declared_context, static_cast<int>(scaled));
}

/// For the query heads of one rank.
std::vector<float> alibi_slopes(const AttentionSpec& attention, int rank, int ranks) {
  std::vector<float> slopes(attention.alibi == 0 ? 0 : attention.heads.queries);
  const auto whole = static_cast<int>(std::bit_floor(slopes.size() * ranks));
  for (int head = rank * attention.heads.queries; float& slope : slopes) {
    const double steps = head < whole ? head + 1 : head - whole + 0.5;
    slope = attention.alibi * static_cast<float>(std::exp2(-8 * steps / whole));
    ++head;
  }
  return slopes;
}

}  // namespace

void ModelSpec::use_alibi(float strength) {
  alibi = strength;
  rope = {.original_context = declared_context};
}

ops::Positions ModelSpec::positions_of(int index, int /*context*/) const {
  const AttentionSpec attention = layer(index).attention;
  return {attention.rope.frequencies(), static_cast<float>(attention.rope.amplitude),
          alibi_slopes(attention, rank, ranks), attention.query_scaling};
}

LayerSpec ModelSpec::layer(int index) const {
  return {{.heads = {heads, kv_heads, head_size},
           .window = window_of(index),
           .qk_norm = head_norms,
           .qkv_bias = qkv_bias,
           .output_bias = attention_output_bias,
           .rope = rope,
           .alibi = alibi},
          {feed_forward, activation, is_gated(), mlp_bias},
          {.output_norms = branch_norms, .parallel = parallel_block, .shared_norm = shared_norm}};
}

int ModelSpec::own_tokens() const {
  // Every back end then has the ranks' logits side by side, with no padding between them.
  constexpr int kTokenUnit = 64;
  return ranks == 1 ? vocabulary : round_up(divide_up(vocabulary, ranks), kTokenUnit);
}

int ModelSpec::narrowest_window() const {
  return windows.empty() ? ops::kNoWindow : std::ranges::min(windows);
}

int ModelSpec::default_context() const {
  return rope.scaling == Rope::Scaling::Linear ? declared_context : longest_context();
}

int ModelSpec::longest_context() const {
  return rope.scaling == Rope::Scaling::Llama3 ? declared_context : scaled_context(*this);
}

int read_size(const Fields& config, std::string_view key, std::optional<int> usual) {
  const int size = usual ? config.get(key, *usual) : config.require<int>(key);
  if (size < 1 || size > kMaxSize) {
    fail("{}: \"{}\" should be between 1 and {}, not {}", config.source(), key, kMaxSize, size);
  }
  return size;
}

void check(const ModelSpec& spec, std::string_view source) {
  if (spec.layers > kMaxLayers) fail("{}: more than {} layers", source, kMaxLayers);
  if (spec.head_size > ops::kMaxHeadSize || spec.heads > kMaxSize / spec.head_size) {
    fail("{}: {} heads of size {} are more than chaski supports", source, spec.heads,
         spec.head_size);
  }
  if (spec.heads % spec.kv_heads != 0) {
    fail("{}: {} attention heads cannot share {} key-value heads evenly", source, spec.heads,
         spec.kv_heads);
  }
  if (!(spec.norm_epsilon >= 0 && spec.norm_epsilon < 1)) {
    fail("{}: the norm's epsilon should be between 0 and 1, not {}", source, spec.norm_epsilon);
  }
}

}  // namespace chaski::model
