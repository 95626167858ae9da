#include "model/spec.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/units.h"

namespace chaski::model {
namespace {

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

int ModelSpec::own_tokens() const {
  // Every back end then has the ranks' logits side by side, with no padding between them.
  constexpr int kTokenUnit = 64;
  return ranks == 1 ? vocabulary : round_up(divide_up(vocabulary, ranks), kTokenUnit);
}

int ModelSpec::narrowest_window() const {
  int window = ops::kNoWindow;
  for (const LayerSpec& layer : layers) window = std::min(window, layer.attention.window);
  return window;
}

const Rope& ModelSpec::main_rope() const {
  const auto reach = [](const LayerSpec& layer) {
    return layer.attention.rope.dimensions > 0 ? layer.attention.window : 0;
  };
  return std::ranges::max_element(layers, {}, reach)->attention.rope;
}

ops::Positions ModelSpec::positions_of(int layer, int context) const {
  const AttentionSpec& attention = layers[layer].attention;
  return {attention.rope.frequencies(context), static_cast<float>(attention.rope.amplitude),
          alibi_slopes(attention, rank, ranks), attention.query_scaling};
}

int ModelSpec::default_context() const {
  return main_rope().scaling == Rope::Scaling::Linear ? declared_context : longest_context();
}

int ModelSpec::longest_context() const {
  const Rope& rope = main_rope();
  if (rope.scaling == Rope::Scaling::Llama3 || rope.scaling == Rope::Scaling::LongRope)
    return declared_context;
  const double scaled = std::min<double>(rope.original_context * rope.factor, kMaxSize);
  return std::max(declared_context, static_cast<int>(scaled));
}

void ModelSpec::use_rope(const Rope& rope) {
  for (LayerSpec& layer : layers) layer.attention.rope = rope;
}

void ModelSpec::use_alibi(float strength) {
  use_rope({});
  for (LayerSpec& layer : layers) layer.attention.alibi = strength;
}

void ModelSpec::use_biases(bool qkv, bool attention_output, bool mlp) {
  for (LayerSpec& layer : layers) {
    layer.attention.qkv_bias = qkv;
    layer.attention.output_bias = attention_output;
    layer.mlp.bias = mlp;
  }
}

void check(const ModelSpec& spec, std::string_view source) {
  for (const LayerSpec& layer : spec.layers) {
    const ops::Heads& heads = layer.attention.heads;
    if (heads.size > ops::kMaxHeadSize || heads.queries > kMaxSize / heads.size) {
      fail("{}: {} heads of size {} are more than chaski supports", source, heads.queries,
           heads.size);
    }
    if (heads.queries % heads.kv != 0) {
      fail("{}: {} attention heads cannot share {} key-value heads evenly", source, heads.queries,
           heads.kv);
    }
  }
  if (!(spec.norm_epsilon >= 0 && spec.norm_epsilon < 1)) {
    fail("{}: the norm's epsilon should be between 0 and 1, not {}", source, spec.norm_epsilon);
  }
}

}  // namespace chaski::model
