#include "backend/cpu/state/delta_net.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "ops/sigmoid.h"

namespace chaski::backend::cpu {
namespace {

// The queries and keys of so many tokens fit in the nearest cache beside a strip of the matrix.
constexpr int kTileTokens = 16;

/// Where a value head's q, k or v is in the layer's input, and where in a row that the head keeps.
struct Channels {
  int first, count;
  int first_kept;
};

std::array<Channels, 3> channels_of(const ops::DeltaNetShape& shape, int head) {
  const int query = shape.key_head_of(head) * shape.key_size, padded = shape.padded_key_size();
  return {{{query, shape.key_size, 0},
           {shape.key_width() + query, shape.key_size, padded},
           {2 * shape.key_width() + head * shape.value_size, shape.value_size, 2 * padded}}};
}

float softplus(float x) {
  return x > 20 ? x : std::log1p(std::exp(x));
}

void prefetch_floats(const float* first, int count) {
  constexpr int kLineFloats = 16;
  for (int i = 0; i < count; i += kLineFloats) __builtin_prefetch(first + i, 0, 2);
}

}  // namespace

/// Takes one value head through one chunk.
class CpuDeltaNet::HeadTask {
 public:
  HeadTask(const CpuDeltaNet& net, const Call& call, const Step::Chunk& chunk, int head, int thread)
      : net_(net),
        shape_(net.shape_),
        call_(call),
        chunk_(chunk),
        head_(head),
        channels_(channels_of(shape_, head)),
        columns_(shape_.kept_columns()),
        end_(chunk.position + chunk.rows),
        drafted_matrix_(call.scratch.row(thread)),
        inputs_(drafted_matrix_ + shape_.matrix_floats()),
        convolved_(inputs_ + (shape_.taps - 1 + kTileTokens) * columns_),
        outputs_(convolved_ + kTileTokens * columns_) {}

  void run() {
    const Step::StateUse& use = chunk_.state;
    float* own = state_in(use.slot);
    if (use.source == Step::kNoState) std::fill_n(own, shape_.matrix_floats(), 0.0F);
    const float* matrix = use.source == Step::kNoState ? own : state_in(use.source);
    const int first_drafted = end_ - use.drafted;
    std::span snapshots = call_.chunks.step().snapshots_of(chunk_);
    for (int position = chunk_.position - use.replayed;;) {
      if (!snapshots.empty() && snapshots[0].position == position) {
        std::copy_n(matrix, shape_.matrix_floats(), state_in(snapshots[0].slot));
        keep_inputs(snapshots[0].slot, position - (shape_.taps - 1), position);
        snapshots = snapshots.subspan(1);
      }
      if (position == end_) break;
      const bool is_drafted = position >= first_drafted;
      const int stop = std::min({position + kTileTokens, is_drafted ? end_ : first_drafted,
                                 snapshots.empty() ? end_ : snapshots[0].position});
      float* next = is_drafted ? drafted_matrix_ : own;
      advance(position, stop, matrix, next);
      matrix = next;
      position = stop;
    }
    const int first_needed = first_drafted - (shape_.taps - 1);
    keep_inputs(use.slot,
                use.slot == use.source ? std::max(first_needed, chunk_.position) : first_needed,
                end_);
  }

 private:
  float* state_in(int slot) const {
    const std::size_t index = std::size_t{1} * slot * shape_.value_heads + head_;
    return net_.states_.data<float>() + index * shape_.head_floats(net_.draft_tokens_);
  }

  float* kept_row(int slot, int position) const {
    return state_in(slot) + shape_.matrix_floats() +
           position % shape_.kept_rows(net_.draft_tokens_) * columns_;
  }

  int row_of(int position) const { return chunk_.first_row + position - chunk_.position; }
  int first_gate() const { return shape_.convolved_width() + head_ * shape_.value_size; }

  /// The head's inputs at a position, from the step or else from the state.
  void read_inputs(int position, float* out) const {
    if (position >= 0 && position < chunk_.position) {
      std::copy_n(kept_row(chunk_.state.source, position), columns_, out);
      return;
    }
    std::fill_n(out, columns_, 0.0F);
    if (position < 0) return;
    const float* row = call_.in.row(row_of(position));
    for (const auto& [first, count, first_kept] : channels_)
      std::copy_n(row + first, count, out + first_kept);
    const float* rates = row + shape_.convolved_width() + shape_.value_width() + head_;
    float* kept_rates = out + 2 * shape_.padded_key_size() + shape_.padded_value_size();
    kept_rates[0] = ops::sigmoid(rates[0]);
    kept_rates[1] = std::exp(net_.decay_rates_[head_] *
                             softplus(rates[shape_.value_heads] + net_.step_biases_[head_]));
  }

  /// A head's columns lie so far apart in a long chunk that the processor does not foresee them.
  void prefetch_inputs(int position) const {
    const float* row = call_.in.row(row_of(position));
    for (const Channels& channels : channels_)
      prefetch_floats(row + channels.first, channels.count);
    prefetch_floats(row + first_gate(), shape_.value_size);
  }

  void keep_inputs(int slot, int first, int end) const {
    for (int position = std::max(first, 0); position < end; ++position)
      read_inputs(position, kept_row(slot, position));
  }

  void advance(int first, int end, const float* from, float* to) const {
    const int oldest = first - (shape_.taps - 1);
    for (int position = oldest; position < end; ++position) {
      read_inputs(position, inputs_ + (position - oldest) * columns_);
      if (position >= chunk_.position && position + kTileTokens < end_)
        prefetch_inputs(position + kTileTokens);
    }
    const Kernels& kernels = call_.kernels;
    kernels.run_delta_net({&shape_, end - first, inputs_,
                           &net_.convolution_[std::size_t{1} * head_ * shape_.taps * columns_],
                           from, to, outputs_, convolved_});

    const int size = shape_.value_size;
    for (int position = std::max(first, chunk_.position); position < end; ++position) {
      float* output = outputs_ + (position - first) * shape_.padded_value_size();
      kernels.normalize({output, output, size, net_.norm_.data(), nullptr, net_.epsilon_});
      kernels.activate(shape_.gate, call_.in.row(row_of(position)) + first_gate(), output, size,
                       output);
      std::copy_n(output, size, call_.out.row(row_of(position)) + head_ * size);
    }
  }

  const CpuDeltaNet& net_;
  const ops::DeltaNetShape& shape_;
  const Call& call_;
  const Step::Chunk& chunk_;
  const int head_;
  const std::array<Channels, 3> channels_;
  const int columns_;
  const int end_;
  float* const drafted_matrix_;  ///< stands in for the state's matrix during a draft
  float* const inputs_;
  float* const convolved_;
  float* const outputs_;
};

CpuDeltaNet::CpuDeltaNet(const ops::DeltaNetShape& shape, const ops::DeltaNetWeights& weights,
                         float epsilon, const StepLimits& limits)
    : shape_(shape),
      draft_tokens_(limits.draft_tokens),
      epsilon_(epsilon),
      convolution_(std::size_t{1} * shape.value_heads * shape.taps * shape.kept_columns()),
      decay_rates_(weights.decay_rates),
      step_biases_(weights.step_biases),
      norm_(weights.norm.scale),
      states_(sizeof(float) * shape.head_floats(draft_tokens_) * shape.value_heads * limits.states,
              Pages::Size::Huge) {
  norm_.resize(shape.padded_value_size());
  float* row = convolution_.data();
  for (int head = 0; head < shape.value_heads; ++head) {
    for (int tap = 0; tap < shape.taps; ++tap, row += shape.kept_columns()) {
      for (const auto& [first, count, first_kept] : channels_of(shape, head)) {
        for (int i = 0; i < count; ++i)
          row[first_kept + i] = weights.convolution[(first + i) * shape.taps + tap];
      }
    }
  }
}

int CpuDeltaNet::scratch_floats(const ops::StateLayout& state) {
  int floats = 0;
  for (const ops::DeltaNetShape& shape : state.delta_nets) {
    floats = std::max(floats, shape.matrix_floats() +
                                  (shape.taps - 1 + 2 * kTileTokens) * shape.kept_columns() +
                                  kTileTokens * shape.padded_value_size());
  }
  return floats;
}

void CpuDeltaNet::run(const Call& call) {
  call.chunks.for_each(
      call.pool, shape_.value_heads, [&](const Step::Chunk& chunk, int head, int thread) {
        ensure(chunk.state.drafted <= draft_tokens_, "a draft is within the limits");
        HeadTask(*this, call, chunk, head, thread).run();
      });
}

}  // namespace chaski::backend::cpu
