#pragma once

#include <vector>

#include "chaski/token.h"
#include "ops/cache_layout.h"
#include "ops/kinds.h"

namespace chaski::backend {

// What a device holds. Each is of use only to the device that made it.
struct Matrix {
  virtual ~Matrix() = default;
};
struct Norm {
  virtual ~Norm() = default;
};
struct PositionTables {
  virtual ~PositionTables() = default;
};
struct Router {
  virtual ~Router() = default;
};
/// All the routed experts of one layer.
struct Experts {
  virtual ~Experts() = default;
};

/// A gated delta net's own weights, and its part of every state.
struct DeltaNet {
  virtual ~DeltaNet() = default;
};

/// The last few rows of each sequence, as a part of its state.
struct History {
  virtual ~History() = default;
};

// Each of these three has its weights, and its part of every state.
struct Convolution {
  virtual ~Convolution() = default;
};
struct NgramTable {
  virtual ~NgramTable() = default;
};
struct Indexer {
  virtual ~Indexer() = default;
};

/// Room for a row of floats for each row of a step.
struct Buffer {
  virtual ~Buffer() = default;
};

/// The first rows of a buffer, as an operation reads or writes them.
struct View {
  Buffer* buffer;
  int rows;
  bool holds_outputs = false;  ///< a row for each output of the step, and not for each token
  /// The matmul that reads these rows next, so that their writer can also round them for it.
  const Matrix* consumer = nullptr;
};

struct AttentionParams {
  ops::Heads heads;
  int window;         ///< how many positions a token sees, its own included
  float scale;        ///< multiplies the scores
  float softcap = 0;  ///< scores become softcap × tanh(score / softcap), unless it is 0
  /// Empty, or for each query head a logit that joins the softmax and has no value.
  std::vector<float> sinks;
  /// The first position that later tokens see. It is 1 in a draft head, whose rows join a token to
  /// the one before it.
  int origin = 0;
  ops::IndexShape index;  ///< has no size unless attention is block-sparse
  bool is_causal = true;
};

/// The width of a buffer for a router's results. The device alone knows what is where in it.
constexpr int route_columns(const ops::Routing& routing) {
  constexpr int kPadding = 64;
  return routing.experts + 2 * routing.chosen + kPadding;
}

/// One layer's part of the KV cache.
struct CacheView {
  ops::CachePlace place;
  ops::CacheScales scales;
  bool is_borrowed = false;  ///< an earlier layer has cached the step's keys and values
};

/// The tokens that a rank's rows of the embedding and of the head stand for.
struct TokenRange {
  TokenId first;
  int count;
};

/// The operations that blocks are written in. They run in the order of their calls, and none has to
/// have finished when its call returns.
class Ops {
 public:
  virtual ~Ops() = default;

  /// Looks up the step's tokens. A token outside `tokens` gives zeros.
  virtual void embed(const Matrix& table, TokenRange tokens, View out) = 0;
  /// `out` may be `in`.
  virtual void norm(View in, const Norm& norm, View out) = 0;
  /// residual += norm(in)
  virtual void add_norm(View in, const Norm& norm, View residual) = 0;
  /// Normalises each head of the queries and keys by itself.
  virtual void norm_heads(ops::Heads heads, const Norm& query, const Norm& key, View qkv) = 0;

  /// out = in × weightsᵀ + bias
  virtual void linear(View in, const Matrix& weights, View out) = 0;
  /// residual += in × weightsᵀ + bias
  virtual void add_linear(View in, const Matrix& weights, View residual) = 0;
  /// out = activation(gate(in)) × up(in), or activation(up(in)) if `gate` is null.
  virtual void activated_linear(View in, const Matrix* gate, const Matrix& up,
                                ops::Activation activation, View out) = 0;
  /// The same for matmuls that have run already. The result replaces `up`.
  virtual void activate(ops::Activation activation, const View* gate, View up) = 0;
  /// Adds to each row of `out` what its adapter, if it has one, makes of that row of `in`. `index`
  /// is the matmul's place in an adapter's list.
  virtual void add_low_rank(View in, int index, View out) = 0;

  /// rows *= factor
  virtual void scale(float factor, View rows) = 0;
  /// residual += factor × in
  virtual void add(View in, float factor, View residual) = 0;
  /// Leaves each rank with the sum of all ranks' rows.
  virtual void sum_over_ranks(View rows) = 0;

  /// Applies RoPE, caches the keys and values, and attends. A row of `qkv` is all of Q, then K,
  /// then V, and is of no use afterwards.
  virtual void attend(const AttentionParams& params, const PositionTables& positions,
                      const CacheView& cache, View qkv, View out) = 0;

  /// Moves the row of each of the step's outputs to the output's own place.
  virtual void keep_output_rows(View rows) = 0;

  /// Normalises each of `count` runs of the norm's size, from the column `first` on.
  virtual void norm_runs(const Norm& norm, int first, int count, View rows) = 0;

  /// out = as many columns of `in` as it has, from `first` on
  virtual void copy_columns(View in, int first, View out) = 0;

  /// Writes `in` to the columns of `out` from `first` on.
  virtual void write_columns(View in, int first, View out) = 0;

  /// The part of `attend` that caches the keys and values.
  virtual void cache_kv(const AttentionParams& params, const PositionTables& positions,
                        const CacheView& cache, View qkv) = 0;

  /// Gives each row of `out` the row of `in` that was one position earlier in its sequence, or
  /// zeros at the start. The history then has `in`.
  virtual void delay(History& history, View in, View out) = 0;
  // The two halves of `delay`, for a step with one row in each chunk and no snapshots.
  virtual void recall(const History& history, View out) = 0;
  virtual void remember(History& history, View in) = 0;

  /// rows *= the sigmoid of as many columns of `in`, from `first` on
  virtual void gate_by_columns(View in, int first, View rows) = 0;

  /// The convolution, the recurrence and the gated norm of a delta net, for each chunk from its
  /// sequence's state. ops::DeltaNetShape says what a row of `in` holds.
  virtual void delta_net(DeltaNet& net, View in, View out) = 0;

  /// Chooses and weighs each row's experts. A row whose logits are not finite gets weights of NaN.
  virtual void route(View in, const Router& router, View routes) = 0;

  /// rows *= the sigmoid of the router's shared gate
  virtual void gate_shared_expert(const Router& router, View routes, View rows) = 0;

  /// out = Σ weight × expert(in) over a row's experts, in an order that is fixed. If it `adds`, the
  /// sum starts from `out`.
  virtual void mix_experts(View in, const Router& router, View routes, Experts& experts,
                           const ops::Gating& gating, bool adds, View out) = 0;

  /// Normalises each of `count` streams by itself, with its own part of the norm's weights.
  virtual void norm_streams(View streams, const Norm& norm, int count, View out) = 0;

  // A device that lacks the operations below refuses the workloads that need them.

  // For encoders and pooling heads. Each chunk is a whole sequence.
  /// rows += positions[the row's position] + types[its token's type]. `types` may be null.
  virtual void add_position_embeddings(const Matrix& positions, const Matrix* types, View rows);
  /// Like `attend` with no RoPE and no cache. Every row sees all rows of its chunk.
  virtual void attend_both_ways(const AttentionParams& params, View qkv, View out);
  /// Like `keep_output_rows`, but each output gets the mean of its pooled rows.
  virtual void average_output_rows(View rows);

  // Block-sparse attention. A row of `index` is the normalised index queries, and then the key.
  /// Pools, normalises, rotates and caches the index keys of the runs that the step completes.
  virtual void cache_index_keys(const AttentionParams& params, const PositionTables& positions,
                                const CacheView& cache, Indexer& indexer, View index);
  /// Like `attend`, over the positions that each row's index queries choose.
  virtual void attend_sparsely(const AttentionParams& params, const PositionTables& positions,
                               const CacheView& cache, View index, View qkv, View out);

  // A row of `streams` is several residual streams side by side.
  /// out = the mean over the streams of stream × sigmoid(gates). `gates` is of no use afterwards.
  virtual void mix_streams(View streams, View gates, View out);
  /// Stream i gains in × 2 sigmoid(column `first` + i of `gates`).
  virtual void add_to_streams(View in, View gates, int first, View streams);
  /// With s = key · query / √width for each stream, its key becomes value × sigmoid(sign(s) √|s|).
  virtual void gate_value(View queries, View value, View keys);

  /// Looks up the n-grams that end in each of the step's tokens, with the heads side by side.
  /// `tokens` is a buffer of one column to work in.
  virtual void embed_ngrams(NgramTable& table, View tokens, View out);
  /// out += silu(convolution(in))
  virtual void add_convolved(Convolution& convolution, View in, View out);
};

}  // namespace chaski::backend
