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

void check_experts(const ops::Routing& routing, int layers, std::string_view source) {
  constexpr int kMaxExpertsInAll = 1 << 17;
  if (routing.experts > ops::kMaxExperts || routing.experts * layers > kMaxExpertsInAll)
    fail("{}: {} experts in each of {} layers are more than chaski supports", source,
         routing.experts, layers);
  if (routing.chosen > routing.experts)
    fail(
        "{}: a token cannot use {} of {} experts; check num_experts_per_tok or top_k_experts "
        "against num_experts, num_local_experts or n_routed_experts",
        source, routing.chosen, routing.experts);
  const int group_size = routing.experts / routing.groups;
  if (routing.experts % routing.groups != 0 || routing.chosen_groups > routing.groups ||
      routing.chosen > routing.chosen_groups * group_size ||
      (routing.groups > 1 && group_size < 2)) {
    fail(
        "{}: a token cannot choose {} experts (num_experts_per_tok) from {} (topk_group) of {} "
        "(n_group) equal groups of {} experts (n_routed_experts) in all",
        source, routing.chosen, routing.chosen_groups, routing.groups, routing.experts);
  }
}

void check_borrowed_kv(const ModelSpec& spec, std::string_view source) {
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const int lender = spec.kv_source_of(layer);
    if (lender < 0 || spec.layers[lender].attention.heads != spec.layers[layer].attention.heads)
      fail("{}: layer {} shares its KV cache, but no earlier layer of its kind has one", source,
           layer);
  }
}

void check_delta_net(const ops::DeltaNetShape& net, std::string_view source) {
  if (net.value_heads % net.key_heads != 0) {
    fail(
        "{}: a delta net's {} value heads (linear_num_value_heads) cannot share {} key heads "
        "(linear_num_key_heads) evenly",
        source, net.value_heads, net.key_heads);
  }
  const int size = std::max(net.key_size, net.value_size);
  if (size > ops::kMaxHeadSize || net.value_heads > kMaxSize / 8 / size ||
      net.taps > ops::kMaxTaps) {
    fail("{}: a delta net with {} heads of size {} and {} taps is more than chaski supports",
         source, net.value_heads, size, net.taps);
  }
}

void check_index(const AttentionSpec& attention, std::string_view source) {
  constexpr int kMaxRun = 64;
  const ops::IndexShape& index = attention.index;
  if (index.size > ops::kMaxHeadSize || index.heads >= kMaxSize / index.size ||
      index.run > kMaxRun) {
    fail("{}: {} index heads of size {}, over runs of {}, are more than chaski supports", source,
         index.heads, index.size, index.run);
  }
  if (attention.rope.dimensions > index.size) {
    fail("{}: RoPE cannot turn {} dimensions of index heads of size {} (indexer_head_dim)", source,
         attention.rope.dimensions, index.size);
  }
}

}  // namespace

int ModelSpec::own_tokens() const {
  // Every back end then has the ranks' logits side by side, with no padding between them.
  constexpr int kTokenUnit = 64;
  return ranks == 1 ? vocabulary : round_up(divide_up(vocabulary, ranks), kTokenUnit);
}

const ExpertsSpec* ModelSpec::experts() const {
  for (int layer = layer_count() - 1; layer >= 0; --layer) {
    if (const std::optional<ExpertsSpec>& own = layers[layer].experts) return &*own;
  }
  return nullptr;
}

int ModelSpec::sparse_layers() const {
  const auto is_sparse = [](const LayerSpec& layer) { return layer.experts.has_value(); };
  return static_cast<int>(std::ranges::count_if(layers, is_sparse));
}

ModelSpec ModelSpec::of_draft_head() const {
  ModelSpec head = *this;
  head.layers = {layer(layer_count())};
  head.draft_layer.reset();
  return head;
}

int ModelSpec::first_attention_layer() const {
  const auto attends = [](const LayerSpec& layer) { return !layer.delta_net; };
  return static_cast<int>(std::ranges::find_if(layers, attends) - layers.begin());
}

int ModelSpec::kv_source_of(int layer) const {
  const auto serves = [&](const AttentionSpec& other) {
    return !other.borrows_kv && other.window == layers[layer].attention.window;
  };
  int source = layer;
  while (source >= 0 && !serves(layers[source].attention)) --source;
  return source;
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
  const AttentionSpec& attention = this->layer(layer).attention;
  return {attention.rope.frequencies(context), static_cast<float>(attention.rope.amplitude),
          alibi_slopes(attention, rank, ranks), attention.query_scaling};
}

int ModelSpec::default_context() const {
  if (pooling && pooling->trained_length)
    return std::min(*pooling->trained_length, longest_context());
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
  if (spec.first_attention_layer() == spec.layer_count())
    fail(
        "{}: a model needs at least one attention layer; check \"layer_types\" and "
        "\"full_attention_interval\"",
        source);
  if (spec.streams > kMaxSize / spec.hidden)
    fail("{}: {} residual streams are more than chaski supports", source, spec.streams);
  for (const LayerSpec& layer : spec.layers) {
    if (layer.delta_net) check_delta_net(*layer.delta_net, source);
    if (layer.attention.index.size > 0) check_index(layer.attention, source);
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
  if (const ExpertsSpec* experts = spec.experts())
    check_experts(experts->routing, spec.layer_count(), source);
  check_borrowed_kv(spec, source);
  if (std::int64_t{spec.layer_input_width} * spec.layer_count() > kMaxSize)
    fail("{}: layer inputs of {} are more than chaski supports", source, spec.layer_input_width);
  if (!(spec.norm_epsilon >= 0 && spec.norm_epsilon < 1)) {
    fail("{}: the norm's epsilon should be between 0 and 1, not {}", source, spec.norm_epsilon);
  }
}

}  // namespace chaski::model
