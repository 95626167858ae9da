#include "backend/cpu/device.h"

#include <algorithm>
#include <optional>

#include "backend/cpu/limits.h"
#include "backend/cpu/operations.h"
#include "backend/cpu/sampler.h"
#include "backend/cpu/state/convolution.h"
#include "backend/cpu/state/history.h"
#include "backend/cpu/state/ngram_table.h"
#include "base/error.h"
#include "base/shared_pool.h"
#include "base/system/host_limits.h"

namespace chaski::backend::cpu {
namespace {

// Matmuls are at full speed well before this, and a longer step would hold up decoding.
constexpr BatchLimits kDefaultBatch{.rows = 512, .sequences = 256};
// An expert gets only its share of a step's rows, so a model with many takes longer steps.
constexpr int kRowsForAnExpert = 128, kMaxRowsForExperts = 2048;

/// What some weights take in memory, and what they would take uncompressed.
struct HeldBytes {
  std::uint64_t held = 0, plain = 0;

  void add(const auto& weights) {
    held += weights.held_bytes();
    plain += weights.bytes();
  }
  double share() const {
    return plain == 0 ? 1 : static_cast<double>(held) / static_cast<double>(plain);
  }
};

class CpuDevice final : public Device {
 public:
  CpuDevice(Workload workload, const Kernels& kernels, int threads, const RankPlacement& placement)
      : workload_(std::move(workload)),
        placement_(placement),
        kernels_(kernels),
        threads_(placement.threads ? placement.threads : std::make_shared<SharedPool>(threads)),
        pool_(threads_->pool()),
        uses_int16_(multiplies_in_int16(workload_, kernels)) {}

  std::string description() const override {
    return fmt::format("CPU, {} kernels, {} thread{}", kernels_.name, pool_.size(),
                       pool_.size() == 1 ? "" : "s");
  }

  BatchLimits default_batch() const override {
    if (!workload_.experts) return kDefaultBatch;
    const int rows = kRowsForAnExpert * workload_.experts->experts / workload_.experts->chosen;
    return {std::clamp(round_up(rows, kDefaultBatch.rows), kDefaultBatch.rows, kMaxRowsForExperts),
            kDefaultBatch.sequences};
  }
  bool is_asynchronous() const override { return false; }

  DeviceLimits measure_limits() override {
    return cpu::measure_limits(kernels_, pool_, typical_input());
  }

  std::uint64_t available_memory() const override {
    return std::min(chaski::available_memory(), placement_.max_host_memory);
  }

  std::uint64_t working_bytes(const StepLimits& limits) const override {
    return MatmulDispatcher::bytes_for(pool_.size(), limits.rows, workload_.widest_input) +
           buffer_bytes(limits.rows, CpuSampler::kLogitRows);
  }

  std::uint64_t touched_bytes(const StepLimits& limits, int outputs) const override {
    return MatmulDispatcher::bytes_for(pool_.size(), limits.rows, workload_.widest_input,
                                       typical_input().type) +
           buffer_bytes(limits.rows, std::min(outputs, CpuSampler::kLogitRows));
  }

  std::uint64_t cache_bytes_per_token() const override {
    return PagedAttention::cache_bytes_per_token(workload_);
  }

  /// Matrices that are read from their files would give other bits than in int16.
  bool can_leave_weights() const override { return !uses_int16_; }
  void limit_weights(std::uint64_t bytes) override { room_for_weights_ = bytes; }

  void reserve(const StepLimits& limits, int cache_blocks) override {
    limits_ = limits;
    StepState& state = state_.emplace(StepState{
        kernels_, pool_, {kernels_, pool_, workload_.dtype, limits.rows, workload_.widest_input}});
    if (workload_.ranks > 1)
      state.exchange.emplace(*placement_.group, workload_.own_tokens, CpuSampler::kLogitRows);
    operations_.emplace(state, workload_, limits, cache_blocks);
    sampler_.emplace(state, logit_columns());
  }

  std::unique_ptr<Buffer> allocate(const BufferSpec& spec) override {
    return std::make_unique<FloatRows>(limits_.rows, spec.columns);
  }

  std::unique_ptr<Matrix> upload(const ops::LinearWeights& weights, MatrixUse use,
                                 Progress& progress) override {
    // Only a pooling head's matrices are still in float32.
    if (uses_int16_ && use == MatrixUse::Matmul &&
        weights.segments[0]->encoding() != quant::Encoding(FloatType::F32))
      return std::make_unique<Int16Matrix>(weights, packer(), progress);
    const std::uint64_t bytes = PackedMatrix::bytes_for(weights);
    const bool stays_in_file =
        room_for_weights_ && (bytes > *room_for_weights_ || use == MatrixUse::Lookup);
    if (room_for_weights_ && !stays_in_file) *room_for_weights_ -= bytes;
    auto matrix = stays_in_file ? std::make_unique<PackedMatrix>(weights)
                                : std::make_unique<PackedMatrix>(weights, packer(), progress);
    if (use == MatrixUse::Matmul) dense_.add(*matrix);
    return matrix;
  }

  std::unique_ptr<Norm> upload(const ops::NormWeights& weights, float epsilon) override {
    return std::make_unique<PaddedNorm>(weights, epsilon);
  }

  std::unique_ptr<PositionTables> upload(const ops::Positions& positions) override {
    return std::make_unique<RopeTables>(positions, limits_.rows);
  }

  std::unique_ptr<Router> upload_router(const ops::RouterWeights& weights,
                                        const ops::Routing& routing) override {
    return std::make_unique<CpuRouter>(weights, routing);
  }

  std::unique_ptr<Experts> upload_experts(std::span<const ops::ExpertWeights> weights,
                                          Progress& progress) override {
    if (room_for_weights_) {
      if (!expert_cache_) expert_cache_.emplace(*room_for_weights_, packer());
      return std::make_unique<PackedExperts>(weights, *expert_cache_);
    }
    auto experts = std::make_unique<PackedExperts>(weights, packer(), progress);
    for (int index = 0; index < std::ssize(weights); ++index) experts_.add(experts->at(index));
    return experts;
  }

  std::unique_ptr<DeltaNet> upload_delta_net(const ops::DeltaNetShape& shape,
                                             const ops::DeltaNetWeights& weights,
                                             float epsilon) override {
    return std::make_unique<CpuDeltaNet>(shape, weights, epsilon, limits_);
  }

  std::unique_ptr<History> allocate_history(const ops::HistoryShape& shape) override {
    return std::make_unique<CpuHistory>(shape, limits_);
  }

  std::unique_ptr<Convolution> upload_convolution(const ops::ConvolutionShape& shape,
                                                  std::span<const float> weights) override {
    return std::make_unique<CpuConvolution>(shape, weights, limits_);
  }

  std::unique_ptr<NgramTable> open_ngram_table(const ops::NgramTableWeights& weights) override {
    return std::make_unique<CpuNgramTable>(weights, limits_);
  }

  std::unique_ptr<Indexer> upload_indexer(const ops::IndexShape& shape,
                                          const ops::NormWeights& key_norm,
                                          float epsilon) override {
    return std::make_unique<CpuIndexer>(shape, key_norm, epsilon, limits_);
  }

  HeldShares held_shares() const override { return {dense_.share(), experts_.share()}; }

  std::uint64_t experts_read() const override {
    return operations_ ? operations_->experts_read() : 0;
  }

  void upload_adapter(int slot, std::span<const ops::LowRank> matmuls) override {
    operations_->load_adapter(slot, matmuls);
  }

  void begin(const Step& step) override {
    ensure(step.rows() <= limits_.rows, "a step is within the limits");
    state_->step = &step;
    operations_->begin(step);
  }

  void end() override { state_->step = nullptr; }
  Ops& operations() override { return *operations_; }
  Sampler& sampler() override { return *sampler_; }

  void read(View in, std::span<float> values) override {
    const std::size_t columns = rows_of(in).columns();
    for (int row = 0; row < in.rows; ++row)
      std::copy_n(rows_of(in).row(row), columns, &values[row * columns]);
  }

  void write(std::span<const float> values, View out) override {
    const std::size_t columns = rows_of(out).columns();
    for (int row = 0; row < out.rows; ++row)
      std::copy_n(&values[row * columns], columns, rows_of(out).row(row));
  }

 private:
  Packer packer() { return {kernels_, pool_}; }

  int logit_columns() const { return workload_.pools ? 1 : workload_.vocabulary; }

  /// Of the rounded inputs, and of what panels take beyond the weights' own size.
  std::uint64_t int16_bytes(int rows) const {
    std::uint64_t bytes = Int16Dispatcher::bytes_for(pool_.size(), rows, workload_.widest_input);
    for (const ops::LinearWeights& matrix : workload_.matrices) {
      const bool is_embedding = &matrix == workload_.matrices.data();
      const std::size_t plain = PackedMatrix::bytes_for(matrix);
      if (!is_embedding) bytes += std::max(Int16Matrix::bytes_for(matrix), plain) - plain;
    }
    return bytes;
  }

  std::uint64_t buffer_bytes(int rows, int logit_rows) const {
    std::uint64_t bytes = PagedAttention::bytes_for(pool_.size(), workload_, rows) +
                          CachelessAttention::bytes_for(pool_.size(), workload_) +
                          CpuSampler::bytes_for(pool_.size(), logit_columns(), logit_rows);
    if (uses_int16_) bytes += int16_bytes(rows);
    for (const BufferSpec& buffer : workload_.buffers)
      bytes += FloatRows::bytes_for(rows, buffer.columns);
    if (!workload_.state.empty())
      bytes += FloatRows::bytes_for(pool_.size(), CpuDeltaNet::scratch_floats(workload_.state));
    if (workload_.experts)
      bytes += GroupedMatmul::bytes_for(*workload_.experts, workload_.dtype, rows);
    if (workload_.ranks == 1) return bytes;
    return bytes + RankExchange::bytes_for(workload_.ranks, workload_.own_tokens, logit_rows);
  }

  InputFormat typical_input() const {
    return input_format_for(workload_.typical_encoding, kernels_, workload_.dtype);
  }

  const Workload workload_;
  const RankPlacement placement_;
  const Kernels& kernels_;
  const std::shared_ptr<SharedPool> threads_;
  ThreadPool& pool_;
  const bool uses_int16_;

  std::optional<std::uint64_t> room_for_weights_;
  std::optional<ExpertCache> expert_cache_;
  HeldBytes dense_, experts_;
  StepLimits limits_{};
  std::optional<StepState> state_;
  std::optional<CpuOps> operations_;
  std::optional<CpuSampler> sampler_;
};

}  // namespace

DeviceInfo describe_device() {
  DeviceInfo device{"cpu", usable_cores(), available_memory()};
  for (const auto& [kernels, runs_here] : kernel_paths()) {
    device.built_paths.emplace_back(kernels->name);
    if (runs_here) device.usable_paths.emplace_back(kernels->name);
  }
  return device;
}

std::unique_ptr<Device> open_device(Workload workload, const EngineOptions& options,
                                    const RankPlacement& placement) {
  const Kernels& kernels = choose_kernels(options.isa);
  // Int16 is more exact than either 16-bit float, and twice as quick to multiply.
  using enum ops::CacheType;
  if (kernels.multiplies_int16 && options.kv_cache_dtype == "auto" &&
      (workload.cache_type == F16 || workload.cache_type == BF16))
    workload.cache_type = Int16;
  return std::make_unique<CpuDevice>(std::move(workload), kernels,
                                     options.threads.value_or(usable_cores()), placement);
}

}  // namespace chaski::backend::cpu
