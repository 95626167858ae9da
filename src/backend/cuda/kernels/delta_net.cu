// The gated delta rule, token by token. A block takes one value head through one chunk, with the
// head's matrix in its registers: four neighbouring lanes share each column.
#include "backend/cuda/kernels/epilogue.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kSize = RunDeltaNet::kLargestHead;
constexpr int kColumnLanes = 4;
// A head's channels are its q, k and v, and then its write strength and its time step.
constexpr int kStrength = 3 * kSize, kDecay = kStrength + 1, kChannels = kStrength + 4;

/// The thread's channel, in the layer's input and in the state.
struct Channel {
  bool exists;
  int column, kept_column;

  CHASKI_DEVICE Channel(const ops::DeltaNetShape& shape, int head) {
    const int part = ptx::thread() / kSize, index = ptx::thread() % kSize;
    exists = index < (part < 2 ? shape.key_size : part == 2 ? shape.value_size : 2);
    kept_column = std::min(part, 2) * shape.padded_key_size() +
                  (part == 3 ? shape.padded_value_size() : 0) + index;
    if (part < 2) {
      column = part * shape.key_width() + shape.key_head_of(head) * shape.key_size + index;
    } else if (part == 2) {
      column = 2 * shape.key_width() + head * shape.value_size + index;
    } else {
      column = shape.convolved_width() + shape.value_width() + index * shape.value_heads + head;
    }
  }
};

struct DeltaNetKernel : Block<kSize * kColumnLanes> {
  static constexpr int kTileTokens = kWarps;
  using Column = Floats<kSize / kColumnLanes>;

  struct Shared {
    alignas(16) std::array<Floats<kChannels>, kTileTokens> prepared;
    alignas(16) std::array<Floats<kSize>, kTileTokens> outputs;
    /// Each thread uses only its own channel of these.
    std::array<Floats<kChannels>, ops::kMaxTaps - 1 + kTileTokens> inputs;
  };

  static CHASKI_DEVICE void run(const RunDeltaNet& net, Shared& shared) {
    take_turn();
    const Step::Chunk& chunk = net.wave.chunks[ptx::block_x()];
    if (chunk.rows == 0) return;
    const DeltaNetKernel block{{}, net, chunk, {net.shape, ptx::block_y()}, shared};
    const Step::StateUse& use = chunk.state;
    const int end = chunk.position + chunk.rows, first_drafted = end - use.drafted;
    const Step::Snapshot* snapshot = net.wave.snapshots + use.first_snapshot;
    const Step::Snapshot* const no_more = snapshot + use.snapshots;

    Column column{};
    if (use.source != Step::kNoState)
      block.for_each_weight(use.source, column,
                            [](float& own, const float& stored) { own = stored; });
    const auto store = [&](int slot) {
      block.for_each_weight(slot, column, [](const float& own, float& stored) { stored = own; });
    };
    for (int position = chunk.position - use.replayed;;) {
      if (snapshot != no_more && snapshot->position == position) {
        store(snapshot->slot);
        block.keep_inputs(snapshot->slot, position - (net.shape.taps - 1), position);
        ++snapshot;
      }
      if (position == first_drafted) store(use.slot);
      if (position == end) break;
      int stop = position < first_drafted ? first_drafted : end;
      if (position + kTileTokens < stop) stop = position + kTileTokens;
      if (snapshot != no_more && snapshot->position < stop) stop = snapshot->position;
      block.advance(position, stop - position, column);
      position = stop;
    }
    const int first_needed = first_drafted - (net.shape.taps - 1);
    block.keep_inputs(
        use.slot, use.slot == use.source ? std::max(first_needed, chunk.position) : first_needed,
        end);
  }

  static CHASKI_DEVICE int own_column() { return ptx::thread() / kColumnLanes; }
  /// The lanes of a column take turns with four keys each.
  static CHASKI_DEVICE int key_of(int index) {
    return index / 4 * 4 * kColumnLanes + lane() % kColumnLanes * 4 + index % 4;
  }

  CHASKI_DEVICE float* state_in(int slot) const {
    const std::size_t index = std::size_t{1} * slot * net.shape.value_heads + ptx::block_y();
    return net.states + index * net.shape.head_floats(net.draft_tokens);
  }

  template <typename Visit>
  CHASKI_DEVICE void for_each_weight(int slot, Column& column, const Visit& visit) const {
    if (own_column() >= net.shape.value_size) return;
    const int stride = net.shape.padded_value_size();
    const int keys_left = net.shape.key_size - key_of(0);
    float* stored = state_in(slot) + key_of(0) * stride + own_column();
#pragma unroll
    for (int i = 0; i < kSize / kColumnLanes; ++i) {
      if (i / 4 * 4 * kColumnLanes + i % 4 < keys_left) visit(column[i], *stored);
      stored += (i % 4 < 3 ? 1 : 4 * kColumnLanes - 3) * stride;
    }
  }

  CHASKI_DEVICE float& kept_input(int slot, int position) const {
    const int row = position % net.shape.kept_rows(net.draft_tokens);
    return state_in(
        slot)[net.shape.matrix_floats() + row * net.shape.kept_columns() + channel.kept_column];
  }

  /// From the step, or else from the state.
  CHASKI_DEVICE float input_at(int position) const {
    if (position < 0) return 0;
    if (position < chunk.position) return kept_input(chunk.state.source, position);
    return load_run<1>(net.in, chunk.first_row + position - chunk.position, channel.column)[0];
  }

  CHASKI_DEVICE void keep_inputs(int slot, int first, int end) const {
    for (int position = std::max(first, 0); channel.exists && position < end; ++position)
      kept_input(slot, position) = input_at(position);
  }

  CHASKI_DEVICE void advance(int first, int tokens, Column& column) const {
    if (ptx::thread() < kChannels) prepare_channel(first, tokens);
    ptx::sync_block();
    if (warp() < tokens) normalize_query_and_key(shared.prepared[warp()]);
    ptx::sync_block();
    const bool has_columns = warp() * kLanes / kColumnLanes < net.shape.value_size;
    for (int token = 0; has_columns && token < tokens; ++token) take_in(token, column);
    ptx::sync_block();
    if (warp() < tokens && first + warp() >= chunk.position)
      write_output(shared.outputs[warp()], chunk.first_row + first + warp() - chunk.position);
  }

  /// silu(convolution(inputs)) for q, k and v, and the two rates from their logits.
  CHASKI_DEVICE void prepare_channel(int first, int tokens) const {
    const int own = ptx::thread(), taps = net.shape.taps;
    if (!channel.exists) {
      for (int token = 0; token < tokens; ++token) shared.prepared[token][own] = 0;
      return;
    }
#pragma unroll 4
    for (int i = 0; i < taps - 1 + tokens; ++i)
      shared.inputs[i][own] = input_at(first - (taps - 1) + i);
    for (int token = 0; token < tokens; ++token) {
      const float input = shared.inputs[token + taps - 1][own];
      float& result = shared.prepared[token][own];
      if (own == kStrength) {
        result = times_sigmoid(1, input);
      } else if (own == kDecay) {
        const float step = input + net.step_biases[ptx::block_y()];
        result = std::exp(net.decay_rates[ptx::block_y()] *
                          (step > 20 ? step : std::log1p(std::exp(step))));
      } else {
        float sum = 0;
        for (int tap = 0; tap < taps; ++tap)
          sum += shared.inputs[token + tap][own] * net.convolution[channel.column * taps + tap];
        result = times_sigmoid(sum, sum);
      }
    }
  }

  /// k gets length 1, and q 1 / √(key size).
  CHASKI_DEVICE void normalize_query_and_key(Floats<kChannels>& token) const {
    constexpr float kEpsilon = 1e-6F;
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < kSize; i += kLanes)
        squares += token[part * kSize + i + lane()] * token[part * kSize + i + lane()];
      const float factor = 1 / std::sqrt((across_lanes(squares, Sum()) + kEpsilon) *
                                         static_cast<float>(part == 0 ? net.shape.key_size : 1));
#pragma unroll
      for (int i = 0; i < kSize; i += kLanes) token[part * kSize + i + lane()] *= factor;
    }
  }

  /// S ← αS + k ⊗ β(v − αSᵀk), and the output is Sᵀq.
  CHASKI_DEVICE void take_in(int token, Column& column) const {
    const Floats<kChannels>& own = shared.prepared[token];
    const auto four_of = [&](int part, int index) {
      return std::bit_cast<Floats<4>>(ptx::load(&own[part * kSize + key_of(index)]));
    };
    Floats<4> recalled{}, outputs{};
#pragma unroll
    for (int i = 0; i < kSize / kColumnLanes; i += 4) {
      const Floats<4> keys = four_of(1, i);
#pragma unroll
      for (int j = 0; j < 4; ++j) recalled[j] += column[i + j] * keys[j];
    }
    const auto total = [](const Floats<4>& parts) {
      return across_lanes<kColumnLanes>(parts[0] + parts[1] + (parts[2] + parts[3]), Sum());
    };
    const float decay = own[kDecay];
    const float change = own[kStrength] * (own[2 * kSize + own_column()] - decay * total(recalled));
#pragma unroll
    for (int i = 0; i < kSize / kColumnLanes; i += 4) {
      const Floats<4> queries = four_of(0, i), keys = four_of(1, i);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        column[i + j] = decay * column[i + j] + keys[j] * change;
        outputs[j] += column[i + j] * queries[j];
      }
    }
    const float output = total(outputs);
    if (lane() % kColumnLanes == 0) shared.outputs[token][own_column()] = output;
  }

  /// A warp writes norm(output) × activation(gate).
  CHASKI_DEVICE void write_output(const Floats<kSize>& output, int row) const {
    const int size = net.shape.value_size, first = ptx::block_y() * size;
    float squares = 0;
    for (int i = lane(); i < size; i += kLanes) squares += output[i] * output[i];
    const float inverse =
        1 / std::sqrt(across_lanes(squares, Sum()) / static_cast<float>(size) + net.norm.epsilon);
    for (int i = lane(); i < size; i += kLanes) {
      const float gate = load_run<1>(net.in, row, net.shape.convolved_width() + first + i)[0];
      store_run(
          net.out, row, first + i,
          Floats<1>{output[i] * inverse * net.norm.scale[i] * activation_of(net.shape.gate, gate)});
    }
  }

  const RunDeltaNet& net;
  const Step::Chunk& chunk;
  Channel channel;
  Shared& shared;
};

}  // namespace

void launch(Queue& queue, const RunDeltaNet& net) {
  launch_grid<DeltaNetKernel>(queue, net.wave.count, net.shape.value_heads, net);
}

}  // namespace chaski::backend::cuda
