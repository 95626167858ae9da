#include "train/operations/attention.h"

#include <cmath>
#include <limits>

#include "train/compute/vectors.h"

namespace chaski::train {
namespace {

/// Queries whose scores exist at one time.
constexpr int kTileQueries = 48;

/// One query head of one sequence. The backward pass works out the probabilities again.
class HeadTask {
 public:
  struct Inputs {
    const backend::AttentionParams& params;
    const std::vector<float>& slopes;
    Rows queries, keys, values;
  };

  static int scratch_rows(int head_size) { return 2 * head_size + 3 * kTileQueries; }

  HeadTask(const backend::cpu::Kernels& kernels, const Inputs& inputs, quant::Range sequence,
           int head, const Rows& scratch)
      : kernels_(kernels),
        params_(inputs.params),
        size_(params_.heads.size),
        sequence_(sequence),
        head_(head),
        slope_(inputs.slopes.empty() ? 0 : inputs.slopes[head]),
        queries_(own(inputs.queries, head)),
        keys_(own(inputs.keys, head / params_.heads.group())),
        values_(own(inputs.values, head / params_.heads.group())),
        scratch_(scratch),
        transposed_keys_(transposed_copy(keys_, 0)) {}

  void forward(const Rows& all_outputs) const {
    const Rows out = own(all_outputs, head_);
    for_each_tile([&](quant::Range tile, quant::Range seen, const Rows& probabilities) {
      small_matmul(kernels_, probabilities, part(values_, seen), part(out, tile), Write::Replace);
    });
  }

  /// Each gradient has a head for each query head. Those of the keys and values start from zero.
  void backward(const Rows& all_gradients, const Rows& of_queries, const Rows& of_keys,
                const Rows& of_values) const {
    const Rows gradient = own(all_gradients, head_),
               transposed_values = transposed_copy(values_, size_);
    for_each_tile([&](quant::Range tile, quant::Range seen, const Rows& probabilities) {
      const Rows of_outputs = part(gradient, tile), of_scores = tile_rows(1, tile, seen);
      small_matmul(kernels_, transposed(probabilities), of_outputs,
                   part(own(of_values, head_), seen), Write::Add);
      small_matmul(kernels_, of_outputs, transposed_values.some_columns(seen.first, seen.count),
                   of_scores, Write::Replace);
      const Rows cap_slopes = tile_rows(2, tile, seen);
      for (int row = 0; row < tile.count; ++row) {
        const float *p = probabilities[row], mean = dot(p, of_scores[row], seen.count);
        float* __restrict d = of_scores[row];
        const float scale = params_.scale;
        for (int i = 0; i < seen.count; ++i) d[i] = p[i] * (d[i] - mean) * scale;
        for (int i = 0; params_.softcap != 0 && i < seen.count; ++i) d[i] *= cap_slopes[row][i];
      }
      small_matmul(kernels_, of_scores, part(keys_, seen), part(own(of_queries, head_), tile),
                   Write::Add);
      small_matmul(kernels_, transposed(of_scores), part(queries_, tile),
                   part(own(of_keys, head_), seen), Write::Add);
    });
  }

 private:
  Rows own(const Rows& all, int head) const {
    return {all[sequence_.first] + head * size_, all.stride, sequence_.count, size_};
  }
  static Rows part(const Rows& rows, quant::Range range) {
    return rows.some_rows(range.first, range.count);
  }
  Rows tile_rows(int index, quant::Range tile, quant::Range seen) const {
    return {scratch_[2 * size_ + index * kTileQueries], scratch_.stride, tile.count, seen.count};
  }
  Rows transposed_copy(const Rows& rows, int first_scratch_row) const {
    kernels_.panels.transpose(rows.data, rows.stride, rows.rows, size_, scratch_[first_scratch_row],
                              scratch_.stride);
    return {scratch_[first_scratch_row], scratch_.stride, size_, rows.rows};
  }

  /// Calls `visit(queries, keys that any of them sees, probabilities)`.
  void for_each_tile(const auto& visit) const {
    for (int first = 0; first < sequence_.count; first += kTileQueries) {
      const quant::Range tile{first, std::min(kTileQueries, sequence_.count - first)};
      const int oldest = std::max(0, first + 1 - params_.window);
      const quant::Range seen{oldest, tile.end() - oldest};
      const Rows scores = tile_rows(0, tile, seen), cap_slopes = tile_rows(2, tile, seen);
      small_matmul(kernels_, part(queries_, tile),
                   transposed_keys_.some_columns(oldest, seen.count), scores, Write::Replace);
      for (int row = 0; row < tile.count; ++row)
        softmax(scores[row], seen.count, first + row - oldest, cap_slopes[row]);
      visit(tile, seen, scores);
    }
  }

  /// The query's own key is at `own_key`.
  void softmax(float* scores, int count, int own_key, float* cap_slopes) const {
    constexpr float kHidden = -std::numeric_limits<float>::infinity();
    const int padded = round_up(count, RowPool::kPadding);
    const float cap = params_.softcap;
    kernels_.scale_and_cap(scores, count, params_.scale, cap);
    for (int i = 0; cap != 0 && i < count; ++i)
      cap_slopes[i] = 1 - scores[i] * scores[i] / (cap * cap);
    for (int i = 0; slope_ != 0 && i < own_key; ++i)
      scores[i] -= slope_ * static_cast<float>(own_key - i);
    std::fill_n(scores, std::max(0, own_key + 1 - params_.window), kHidden);
    std::fill(scores + own_key + 1, scores + padded, kHidden);
    const float sink = params_.sinks.empty() ? kHidden : params_.sinks[head_];
    const float peak = std::max(kernels_.largest(scores, padded), sink);
    const float total =
        kernels_.exponentials(scores, padded, peak, 1, scores) + std::exp(sink - peak);
    scale_probabilities({scores, scores + count}, 1 / total);
  }

  const backend::cpu::Kernels& kernels_;
  const backend::AttentionParams& params_;
  int size_;
  quant::Range sequence_;
  int head_;
  float slope_;
  Rows queries_, keys_, values_, scratch_, transposed_keys_;
};

/// `matmuls` is how many the task does for each score.
void for_each_head(Workspace& workspace, const Pass& pass, const HeadTask::Inputs& inputs,
                   int matmuls, const auto& run) {
  const ops::Heads heads = inputs.params.heads;
  const int rows = HeadTask::scratch_rows(heads.size), sequences = std::ssize(pass.sequences);
  const Rows scratch = workspace.matrix(workspace.thread_count() * rows, workspace.max_tokens());
  for (const quant::Range sequence : pass.sequences) {
    const double seen =
        std::min<double>(sequence.count / 2.0, inputs.params.window) + kTileQueries / 2.0;
    workspace.work().exact += seen * sequence.count * heads.query_width() * matmuls;
  }
  workspace.for_each(heads.queries * sequences, [&](int index, int thread) {
    run(HeadTask(workspace.kernels(), inputs, pass.sequences[index % sequences], index / sequences,
                 {scratch[thread * rows], scratch.stride, rows, scratch.columns}));
  });
}

}  // namespace

Rope::Rope(Workspace& workspace, ops::Positions positions) : positions_(std::move(positions)) {
  const int pairs = std::ssize(positions_.frequencies);
  rotations_ = workspace.matrix(workspace.max_tokens(), 2 * pairs);
  workspace.for_each_row(rotations_.rows, [&](int position) {
    for (int i = 0; i < pairs; ++i) {
      const float angle = static_cast<float>(position) * positions_.frequencies[i];
      rotations_[position][i] = std::cos(angle) * positions_.amplitude;
      rotations_[position][pairs + i] = std::sin(angle) * positions_.amplitude;
    }
  });
}

Tensor Rope::forward(Tape& tape, const Pass& pass, const Tensor& in, int head_size,
                     bool is_query) const {
  Workspace& workspace = tape.workspace();
  // The gradient turns the other way.
  const auto add_rotated = [this, &pass, head_size, is_query](
                               const Rows& from, int row, float direction, float* __restrict out) {
    const int pairs = rotations_.columns / 2, position = pass.positions[row];
    const float *cosines = rotations_[position], *sines = cosines + pairs;
    const float factor = is_query ? positions_.query_scaling.at(position) : 1;
    for (const float *x = from[row], *end = x + from.columns; x < end;
         x += head_size, out += head_size) {
      for (int i = 0; i < pairs; ++i)
        out[i] += (x[i] * cosines[i] - x[pairs + i] * sines[i] * direction) * factor;
      for (int i = 0; i < pairs; ++i)
        out[pairs + i] += (x[pairs + i] * cosines[i] + x[i] * sines[i] * direction) * factor;
      add_scaled(x + 2 * pairs, factor, head_size - 2 * pairs, out + 2 * pairs);
    }
  };
  const auto make = [=, &workspace, kept = in.kept()] {
    const Rows values = kept();
    Rows out = workspace.token_rows(values.rows, values.columns);
    workspace.for_each_row(out.rows, [&](int row) {
      std::ranges::fill(out.row(row), 0.0F);
      add_rotated(values, row, 1, out[row]);
    });
    return out;
  };
  return tape.cheap_result(make, static_cast<bool>(in.gradient),
                           [=, &workspace, target = in.gradient](const Rows& gradient) {
                             const Rows sums = target.sums(workspace);
                             workspace.for_each_row(sums.rows, [&](int row) {
                               add_rotated(gradient, row, -1, sums[row]);
                             });
                           });
}

void add_to_shared_heads(Workspace& workspace, const Rows& in, int head_size,
                         const std::function<int(int)>& shared_head, const Gradient& gradient) {
  if (!gradient) return;
  const Rows sums = gradient.sums(workspace);
  workspace.for_each_row(in.rows, [&](int row) {
    for (int head = 0; head * head_size < in.columns; ++head)
      add_scaled(in[row] + head * head_size, 1, head_size,
                 sums[row] + shared_head(head) * head_size);
  });
}

Tensor attend(Tape& tape, const Pass& pass, const backend::AttentionParams& params,
              const std::vector<float>& slopes, const Tensor& queries, const Tensor& keys,
              const Tensor& values) {
  Workspace& workspace = tape.workspace();
  const Rows out = workspace.token_rows(queries.rows(), queries.columns());
  for_each_head(workspace, pass, {params, slopes, queries.value, keys.value, values.value}, 2,
                [&](const HeadTask& task) { task.forward(out); });
  const auto backward = [&, q = queries.kept(), k = keys.kept(), v = values.kept(),
                         targets = std::array{queries.gradient, keys.gradient, values.gradient}](
                            const Rows& gradient) {
    const auto zeros = [&] {
      return workspace.zeroed(workspace.token_rows(gradient.rows, gradient.columns));
    };
    const Rows of_queries = targets[0] ? targets[0].sums(workspace) : zeros();
    const Rows of_keys = zeros(), of_values = zeros();
    for_each_head(workspace, pass, {params, slopes, q(), k(), v()}, 5, [&](const HeadTask& task) {
      task.backward(gradient, of_queries, of_keys, of_values);
    });
    const auto kv_head = [group = params.heads.group()](int head) { return head / group; };
    add_to_shared_heads(workspace, of_keys, params.heads.size, kv_head, targets[1]);
    add_to_shared_heads(workspace, of_values, params.heads.size, kv_head, targets[2]);
  };
  return tape.result(out, queries.gradient || keys.gradient || values.gradient, backward);
}

}  // namespace chaski::train
