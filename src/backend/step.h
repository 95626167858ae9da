#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "chaski/request.h"

namespace chaski::backend {

/// One pass through the model. It is flat arrays of plain records, which can be copied to a device
/// or sent to another rank as they are. A row is one token of one sequence.
struct Step {
  static constexpr int kNoAdapter = -1;
  /// In a block table, for positions that the group's window hides from every row of the step.
  static constexpr int kNoBlock = -1;

  static constexpr int kNoState = -1;

  /// What a chunk does with its sequence's state, in a model that has one. States are in numbered
  /// slots, and chunks act on them in their order.
  struct StateUse {
    int slot = kNoState;    ///< that gets the state after the chunk
    int source = kNoState;  ///< that has the state before it, unless the sequence starts here
    /// The accepted tokens of the last draft, which the state takes in before the chunk's rows.
    int replayed = 0;
    int drafted = 0;  ///< the last rows, which the state keeps for a replay and does not take in
    int first_snapshot = 0;
    int snapshots = 0;
  };

  /// A copy of the state after so many tokens. Those of a chunk are in rising order.
  struct Snapshot {
    int position;
    int slot;
  };

  /// Consecutive rows of one sequence.
  struct Chunk {
    int first_row;
    int rows;
    int position;              ///< of the first row in its sequence
    int first_block;           ///< where the sequence's block table starts in `blocks`
    int adapter = kNoAdapter;  ///< its slot
    StateUse state;
    int second_text = 0;  ///< the position from which tokens have the type 1; 0 for none
  };

  struct BlockCopy {
    int from, to;
  };

  /// A change to one logit: add `bias`, apply `repetition`, and subtract `penalty`.
  struct Adjustment {
    TokenId token;
    float bias = 0;
    float repetition = 1;
    float penalty = 0;
  };

  /// What to do with the logits of a row. Outputs are in the order of their rows.
  struct Output {
    static constexpr TokenId kSample = -1;
    static constexpr int kNoScore = -1;
    static constexpr int kNoMask = -1;

    int row;
    TokenId token = kSample;  ///< or else the known next token, which is only scored
    int top_logprobs = kNoScore;
    bool keep_logits = false;

    float temperature = 0;  ///< 0 is greedy
    int top_k = 0;          ///< 0 keeps all
    float top_p = 1;
    float min_p = 0;
    double draw = 0;  ///< a uniform random number in [0, 1)
    int first_adjustment = 0;
    int adjustments = 0;
    int first_mask_word = kNoMask;

    int pooled_rows = 1;  ///< from `row` on, of which a pooling head takes the mean
  };

  /// Stands for the token that `output` of the step before samples, which the host may not have
  /// seen yet. It is its own inverse.
  static constexpr TokenId carried(int output) { return ~output; }

  std::vector<TokenId> tokens;  ///< one a row; a negative one is carried
  std::vector<Chunk> chunks;
  std::vector<int> blocks;  ///< a table is [block of the sequence][cache group]
  std::vector<Output> outputs;
  std::vector<Adjustment> adjustments;
  std::vector<std::uint32_t> masks;  ///< each has a bit for every token, set if it may be chosen
  std::vector<BlockCopy> copies;     ///< made in this order, before all else
  std::vector<Snapshot> snapshots;
  int cache_groups = 1;
  /// It runs the draft head in place of the model, on one row of each sequence.
  bool is_draft = false;

  int rows() const { return static_cast<int>(tokens.size()); }
  /// Where a group of layers caches a position of the chunk's sequence.
  int slot_of(const Chunk& chunk, int position, int group, int block_size) const {
    const int block = blocks[chunk.first_block + position / block_size * cache_groups + group];
    return block * block_size + position % block_size;
  }
  std::span<const Snapshot> snapshots_of(const Chunk& chunk) const {
    return std::span(snapshots).subspan(chunk.state.first_snapshot, chunk.state.snapshots);
  }
  /// The chunks that have a state. Run wave after wave, they give the result that they would one
  /// after another: no chunk of a wave writes to a slot that another one uses.
  std::vector<std::vector<const Chunk*>> state_waves() const;
  /// The adapter slot of each row. Empty if no row has an adapter.
  std::vector<int> adapter_slots() const;
  /// The same for the row of each output.
  std::vector<int> output_adapter_slots() const;
  /// Applies an output's mask and adjustments.
  void adjust(const Output& output, std::span<float> logits) const;
};

struct OutputResult {
  TokenScore score;           ///< only its token, unless a score was asked for
  bool failed = false;        ///< the logits were not numbers, or ruled out every token
  std::vector<float> vector;  ///< of a pooling head, in place of the score
};

using StepResult = std::vector<OutputResult>;

}  // namespace chaski::backend
