#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "model/architectures/families.h"

// Llama as Meta publishes it: params.json and consolidated.*.pth.
namespace chaski::model {
namespace {

constexpr KeyList kKnownKeys{
    "dim ffn_dim_multiplier head_dim hidden_dim max_batch_size max_position_embeddings max_seq_len "
    "multiple_of n_heads n_kv_heads n_layers norm_eps rope_scaling_factor rope_theta "
    "sliding_window use_scaled_rope vocab_size"};

int feed_forward_of(const Fields& params, int hidden) {
  const int usual = 8 * hidden / 3;
  const double width = std::clamp(params.get("ffn_dim_multiplier", 1.0), 0.0, 16.0) * usual;
  return read_size(params, "hidden_dim",
                   round_up(static_cast<int>(width), read_size(params, "multiple_of", 256)));
}

/// Llama 1 and 2 give -1, and leave it to the tokenizer.
int vocabulary_of(const checkpoint::Checkpoint& checkpoint) {
  const auto head = checkpoint.tensors.find("output.weight");
  if (checkpoint.fields().get("vocab_size", -1) != -1 || head == checkpoint.tensors.end() ||
      head->second.shape.empty()) {
    return read_size(checkpoint.fields(), "vocab_size");
  }
  return static_cast<int>(std::clamp<std::int64_t>(
      head->second.shape[0] * (1 + std::ssize(checkpoint.later_ranks)), 1, 1 << 24));
}

/// The file does not have it, but the other settings tell the generations apart.
int published_context(const ModelSpec& spec, const Rope& rope) {
  if (rope.scaling == Rope::Scaling::Llama3) return 131072;
  if (rope.theta >= 1e6) return 16384;
  if (rope.theta >= 5e5) return 8192;
  return spec.norm_epsilon < 5e-6 ? 2048 : 4096;
}

}  // namespace

ModelSpec read_meta_spec(const checkpoint::Checkpoint& checkpoint) {
  const Fields params = checkpoint.fields();
  refuse_unknown_keys(params, kKnownKeys);
  ModelSpec spec;
  const int layers = read_layer_count(params, {"n_layers"});
  spec.hidden = read_size(params, "dim");
  const int queries = read_size(params, "n_heads");
  const ops::Heads heads{queries, read_size(params, "n_kv_heads", queries),
                         read_size(params, "head_dim", spec.hidden / queries)};
  spec.vocabulary = vocabulary_of(checkpoint);
  spec.norm_epsilon = static_cast<float>(params.get("norm_eps", 1e-5));
  spec.tied_embeddings =
      !checkpoint.tensors.empty() && !checkpoint.tensors.contains("output.weight");
  Rope rope = read_rope(params, heads.size, 8192);
  if (params.get("use_scaled_rope", false)) {
    const bool is_llama_3_2 = spec.hidden == 2048 || spec.hidden == 3072;
    rope.scaling = Rope::Scaling::Llama3;
    rope.factor = params.get("rope_scaling_factor", is_llama_3_2 ? 32.0 : 8.0);
    if (!(rope.factor >= 1 && rope.factor < 1e9))
      fail("{}: \"rope_scaling_factor\" should be at least 1", params.source());
  }
  spec.declared_context = read_any_size(params, {"max_seq_len", "max_position_embeddings"},
                                        published_context(spec, rope));
  if (rope.scaling == Rope::Scaling::None) rope.original_context = spec.declared_context;
  const int window = read_window_size(params, std::nullopt).value_or(ops::kNoWindow);
  spec.layers.assign(layers, {{.heads = heads, .window = window, .rope = rope},
                              {feed_forward_of(params, spec.hidden)}});
  return spec;
}

TensorNames meta_names() {
  return {.root = "",
          .embedding = "tok_embeddings",
          .head = "output",
          .attention_norm = "attention_norm",
          .query = "attention.wq",
          .key = "attention.wk",
          .value = "attention.wv",
          .attention_output = "attention.wo",
          .mlp_norm = "ffn_norm",
          .gate = "feed_forward.w1",
          .up = "feed_forward.w3",
          .down = "feed_forward.w2",
          .rope_pairs = true};
}

}  // namespace chaski::model
