#pragma once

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
};

/// One layer's part of the KV cache.
struct CacheView {
  ops::CachePlace place;
  ops::CacheScales scales;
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
};

}  // namespace chaski::backend
