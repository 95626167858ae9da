#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/sampler.h"
#include "backend/workload.h"
#include "base/progress.h"
#include "ops/positions.h"

namespace chaski {
class SharedPool;
}

namespace chaski::parallel {
class Group;
}

namespace chaski::backend {

/// The sizes at which a device is at its best, for the user who names none.
struct BatchLimits {
  int rows;
  int sequences;
};

/// The most that a step will ask for.
struct StepLimits {
  int rows;
  int block_size;
  int adapters = 0;  ///< slots
  int adapter_rank = 0;
  int states = 0;        ///< slots, for sequences and snapshots
  int draft_tokens = 0;  ///< in one chunk
  int decode_rows = 0;   ///< in a step that has no prompt
};

/// The best that the device does in a loop that does nothing else.
struct DeviceLimits {
  double bytes_per_second;
  double operations_per_second;
  std::string arithmetic;  ///< the kind that the model's matmuls use, such as "int8"
  double attention_operations_per_second = 0;
};

/// The share of their footprint that weights take in a device's memory. It is below 1 where the
/// device has compressed them.
struct HeldShares {
  double dense = 1;  ///< of the matrices that every step reads
  double experts = 1;
};

/// Where a process stands among others.
struct RankPlacement {
  parallel::Group* group = nullptr;  ///< the ranks that share its model, which outlive the device
  int place_on_host = 0;
  int ranks_on_host = 1;
  std::uint64_t max_host_memory = std::numeric_limits<std::uint64_t>::max();
  std::shared_ptr<SharedPool> threads;  ///< of a server with several models, or null
};

/// A matrix whose rows are only looked up need not be in memory.
enum class MatrixUse { Matmul, Lookup };

/// One device, set up for one Workload: its memory, and the start and end of a step.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string description() const = 0;
  virtual BatchLimits default_batch() const = 0;
  /// Whether the device works on while the host prepares the next step.
  virtual bool is_asynchronous() const = 0;
  virtual DeviceLimits measure_limits() = 0;

  virtual std::uint64_t available_memory() const = 0;
  /// The most that `reserve` and the workload's buffers will take, apart from the KV cache.
  virtual std::uint64_t working_bytes(const StepLimits& limits) const = 0;
  /// The working memory that is really touched when a step has at most `outputs` rows of logits.
  virtual std::uint64_t touched_bytes(const StepLimits& limits, int /*outputs*/) const {
    return working_bytes(limits);
  }
  /// The KV cache's bytes for one token in every group of layers.
  virtual std::uint64_t cache_bytes_per_token() const = 0;

  /// Whether it can read weights from their files as it goes, which is slow.
  virtual bool can_leave_weights() const { return false; }
  /// If so: `upload` leaves in their files the matrices that do not fit in `bytes`. The most used
  /// experts share what the other matrices leave of that.
  virtual void limit_weights(std::uint64_t /*bytes*/) {}

  /// Comes before all below. The cache gets `cache_blocks` for each group of layers.
  virtual void reserve(const StepLimits& limits, int cache_blocks) = 0;
  virtual std::unique_ptr<Buffer> allocate(const BufferSpec& spec) = 0;
  virtual std::unique_ptr<Matrix> upload(const ops::LinearWeights& weights, MatrixUse use,
                                         Progress& progress) = 0;
  /// Says that these two only ever serve one MLP, so that the device may keep them together.
  virtual void pair_up(Matrix& /*gate*/, Matrix& /*up*/) {}
  virtual std::unique_ptr<Norm> upload(const ops::NormWeights& weights, float epsilon) = 0;
  virtual std::unique_ptr<PositionTables> upload(const ops::Positions& positions) = 0;
  virtual std::unique_ptr<Router> upload_router(const ops::RouterWeights& weights,
                                                const ops::Routing& routing) = 0;
  virtual std::unique_ptr<Experts> upload_experts(std::span<const ops::ExpertWeights> weights,
                                                  Progress& progress) = 0;
  virtual std::unique_ptr<DeltaNet> upload_delta_net(const ops::DeltaNetShape& shape,
                                                     const ops::DeltaNetWeights& weights,
                                                     float epsilon) = 0;
  virtual std::unique_ptr<History> allocate_history(const ops::HistoryShape& shape) = 0;

  // A device that lacks these three refuses the workloads that need them.
  /// `weights` is [column][tap], the last tap on the current token.
  virtual std::unique_ptr<Convolution> upload_convolution(const ops::ConvolutionShape& shape,
                                                          std::span<const float> weights);
  /// The table stays in its files.
  virtual std::unique_ptr<NgramTable> open_ngram_table(const ops::NgramTableWeights& weights);
  virtual std::unique_ptr<Indexer> upload_indexer(const ops::IndexShape& shape,
                                                  const ops::NormWeights& key_norm, float epsilon);

  /// Once all weights are uploaded, does ahead of time what would slow the first steps. `run` takes
  /// a step through the model.
  virtual void warm_up(const std::function<void(const Step&)>& /*run*/) {}

  /// Of the weights that were uploaded so far.
  virtual HeldShares held_shares() const { return {}; }

  /// How many experts the steps so far have read. One counts once in a step, whatever its tokens.
  virtual std::uint64_t experts_read() const { return 0; }

  /// Takes the place of the slot's adapter, once the steps before have run.
  virtual void upload_adapter(int slot, std::span<const ops::LowRank> matmuls) = 0;

  /// Operations and sampling come between these two. `step` must last until `end`.
  virtual void begin(const Step& step) = 0;
  virtual void end() = 0;
  virtual Ops& operations() = 0;
  virtual Sampler& sampler() = 0;

  // For calibration: rows, one after another, to and from the host. These wait.
  virtual void read(View in, std::span<float> values) = 0;
  virtual void write(std::span<const float> values, View out) = 0;
};

}  // namespace chaski::backend
