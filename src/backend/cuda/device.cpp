#include "backend/cuda/device.h"

#include <algorithm>
#include <optional>

#include "backend/cuda/limits.h"
#include "backend/cuda/matmul/loader.h"
#include "backend/cuda/operations.h"
#include "backend/cuda/runtime/budget.h"
#include "backend/cuda/runtime/warm_up.h"
#include "backend/cuda/sampler.h"
#include "backend/cuda/state/states.h"
#include "base/error.h"
#include "base/system/host_limits.h"

namespace chaski::backend::cuda {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(std::unique_ptr<Gpu> gpu, Workload workload, const EngineOptions& options,
             parallel::Group* group)
      : gpu_(std::move(gpu)),
        group_(group),
        threads_(options.threads.value_or(usable_cores())),
        uses_graphs_(!options.enforce_eager),
        budget_(gpu_->card(), std::move(workload)) {
    check_supported(budget_.workload());
  }

  std::string description() const override {
    return fmt::format("{}, {}{}", gpu_->card().name, name_of(workload().dtype),
                       has_fp8_matmuls() ? " and FP8" : "");
  }

  BatchLimits default_batch() const override { return budget_.default_batch(); }
  bool is_asynchronous() const override { return true; }

  DeviceLimits measure_limits() override {
    return cuda::measure_limits(*gpu_, workload().dtype, has_fp8_matmuls());
  }

  std::uint64_t available_memory() const override { return gpu_->free_memory(); }

  std::uint64_t working_bytes(const StepLimits& limits) const override {
    return budget_.working_bytes(limits.rows);
  }

  std::uint64_t cache_bytes_per_token() const override { return budget_.cache_bytes_per_token(); }

  void reserve(const StepLimits& limits, int cache_blocks) override {
    limits_ = limits;
    const int rows = bucket_of(limits.rows);
    StepState& state = state_.emplace(*gpu_, workload(), rows, uses_graphs_);
    state.transfers.reserve(rows, cache_blocks * workload().cache.groups());
    operations_.emplace(*gpu_, state, workload(), limits, cache_blocks);
    sampler_.emplace(*gpu_, state, workload(), std::min(rows, Budget::kLogitRows));
    if (workload().ranks > 1) gpu_->join(*group_);
  }

  std::unique_ptr<Buffer> allocate(const BufferSpec& spec) override {
    return std::make_unique<DeviceRows>(*gpu_, bucket_of(limits_.rows), spec.columns,
                                        budget_.type_of(spec));
  }

  std::unique_ptr<Matrix> upload(const ops::LinearWeights& weights, MatrixUse /*use*/,
                                 Progress& progress) override {
    state_->matmuls.make_room_for(weights);
    return loader().load(weights, workload().dtype, progress);
  }

  void pair_up(Matrix& gate, Matrix& up) override {
    join_gate_and_up(*gpu_, static_cast<DeviceMatrix&>(gate), static_cast<DeviceMatrix&>(up));
  }

  std::unique_ptr<Norm> upload(const ops::NormWeights& weights, float epsilon) override {
    return std::make_unique<DeviceNorm>(*gpu_, weights, epsilon);
  }

  std::unique_ptr<PositionTables> upload(const ops::Positions& positions) override {
    return std::make_unique<DevicePositions>(*gpu_, positions);
  }

  std::unique_ptr<Router> upload_router(const ops::RouterWeights& weights,
                                        const ops::Routing& routing) override {
    return std::make_unique<DeviceRouter>(*gpu_, weights, routing);
  }

  std::unique_ptr<Experts> upload_experts(std::span<const ops::ExpertWeights> weights,
                                          Progress& progress) override {
    return std::make_unique<DeviceExperts>(*gpu_, loader(), weights, workload().dtype, progress);
  }

  std::unique_ptr<DeltaNet> upload_delta_net(const ops::DeltaNetShape& shape,
                                             const ops::DeltaNetWeights& weights,
                                             float epsilon) override {
    return std::make_unique<DeviceDeltaNet>(*gpu_, shape, weights, epsilon, limits_);
  }

  std::unique_ptr<History> allocate_history(const ops::HistoryShape& shape) override {
    ensure(shape.depth == 1, "CUDA refuses models with deeper histories");
    return std::make_unique<DeviceHistory>(*gpu_, shape, limits_);
  }

  std::uint64_t experts_read() const override {
    return state_ ? state_->transfers.counted() - read_to_warm_up_ : 0;
  }

  void warm_up(const std::function<void(const Step&)>& run) override {
    // NCCL connects the cards when it is first used, which a real step does best.
    run(placeholder_prompt(std::min(2, limits_.rows), workload()));
    sampler_->take_result();
    read_to_warm_up_ = state_->transfers.counted();
    state_->launcher.set_rehearsing(true);
    for (const Step& step : steps_to_rehearse(workload(), limits_)) run(step);
    state_->launcher.set_rehearsing(false);
  }

  void upload_adapter(int slot, std::span<const ops::LowRank> matmuls) override {
    operations_->load_adapter(slot, matmuls);
  }

  void begin(const Step& step) override {
    ensure(step.rows() <= limits_.rows, "a step is within the limits");
    loader_.reset();
    StepState& state = *state_;
    PagedAttention& attention = operations_->attention();
    state.step = &step;
    state.has_sampled = false;
    state.matmuls.fp8_inputs().forget();
    const StepRecords& records =
        state.records.emplace(step, workload().vocabulary, attention.planners(), limits_);
    if (state.transfers.send(step, records)) state.launcher.forget_graphs();
    attention.begin(records, state.transfers);
    if (!step.copies.empty()) {
      for (const CopyBlocks& copy : attention.block_copies(std::ssize(step.copies)))
        gpu_->launch(copy);
    }
    state.launcher.begin({records.rows, records.is_regular, records.has_adapters, step.is_draft});
  }

  void end() override {
    state_->launcher.end();
    state_->transfers.receive(state_->has_sampled && !state_->launcher.is_rehearsing());
    state_->step = nullptr;
  }

  Ops& operations() override { return *operations_; }
  Sampler& sampler() override { return *sampler_; }

  void read(View in, std::span<float> values) override {
    read_rows(*gpu_, static_cast<const DeviceRows&>(*in.buffer), values);
  }

  void write(std::span<const float> values, View out) override {
    state_->matmuls.fp8_inputs().forget();
    write_rows(*gpu_, values, static_cast<DeviceRows&>(*out.buffer));
  }

 private:
  const Workload& workload() const { return budget_.workload(); }
  Loader& loader() { return loader_ ? *loader_ : loader_.emplace(*gpu_, threads_); }
  bool has_fp8_matmuls() const { return budget_.matmul_needs().fp8_columns > 0; }

  const std::unique_ptr<Gpu> gpu_;
  parallel::Group* const group_;
  const int threads_;
  const bool uses_graphs_;
  const Budget budget_;

  StepLimits limits_{};
  std::uint64_t read_to_warm_up_ = 0;
  std::optional<StepState> state_;
  std::optional<Loader> loader_;
  std::optional<CudaOps> operations_;
  std::optional<CudaSampler> sampler_;
};

}  // namespace

std::unique_ptr<Device> open_device(std::unique_ptr<Gpu> gpu, Workload workload,
                                    const EngineOptions& options, parallel::Group* group) {
  return std::make_unique<CudaDevice>(std::move(gpu), std::move(workload), options, group);
}

}  // namespace chaski::backend::cuda
