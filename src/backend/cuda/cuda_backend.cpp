#include "backend/cuda/cuda_backend.h"

#include <algorithm>
#include <optional>

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/limits.h"
#include "backend/cuda/matmul/adapters.h"
#include "backend/cuda/matmul/loader.h"
#include "backend/cuda/runtime/budget.h"
#include "base/error.h"
#include "base/system/host_limits.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kLogitRows = Budget::kLogitRows;

struct DeviceNorm final : Norm {
  DeviceNorm(Gpu& gpu, const ops::NormWeights& norm, float epsilon)
      : scale(gpu, norm.scale),
        bias(gpu, norm.bias),
        factors{scale.data(), bias.data(), static_cast<int>(norm.scale.size()), epsilon} {}

  DeviceFloats scale, bias;
  NormFactors factors;
};

const Rows& rows_of(const Activations& activations) {
  return static_cast<const DeviceRows&>(activations).rows;
}

const NormFactors& factors_of(const Norm& weights) {
  return static_cast<const DeviceNorm&>(weights).factors;
}

const DeviceMatrix& on_device(const Matrix& matrix) {
  return static_cast<const DeviceMatrix&>(matrix);
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::unique_ptr<Gpu> gpu, const model::Model& model, const EngineOptions& options,
              parallel::Group* group)
      : gpu_(std::move(gpu)),
        group_(group),
        spec_(model.spec),
        type_(model.dtype),
        cache_type_(model.cache_type),
        cache_scales_(model.weights.cache_scales),
        frequencies_(spec_.rope.frequencies(model.weights.rope_divisors)),
        threads_(options.threads.value_or(usable_cores())),
        launcher_(*gpu_, !options.enforce_eager),
        transfers_(*gpu_),
        budget_(gpu_->card(), model) {}

  std::string description() const override {
    return fmt::format("{}, {}{}", gpu_->card().name, name_of(type_),
                       has_fp8_matmuls() ? " and FP8" : "");
  }

  BatchLimits advice() const override { return budget_.advice(); }
  bool is_asynchronous() const override { return true; }
  std::uint64_t available_memory() const override { return gpu_->free_memory(); }

  std::uint64_t working_bytes(const StepLimits& limits) const override {
    return budget_.working_bytes(limits.rows);
  }

  std::uint64_t cache_bytes_per_token() const override { return budget_.cache_bytes_per_token(); }

  DeviceLimits measure_limits() override {
    return cuda::measure_limits(*gpu_, type_, has_fp8_matmuls());
  }

  void reserve(const StepLimits& limits, int cache_blocks) override {
    limits_ = limits;
    const int rows = bucket_of(limits.rows);
    attention_.emplace(*gpu_, spec_, frequencies_, type_, limits,
                       PagedAttention::Cache{cache_type_, cache_blocks, cache_scales_});
    matmuls_.emplace(*gpu_, launcher_, type_, rows, budget_.matmul_needs().sum_columns);
    for (auto* buffer : {&logits_, &sampler_scratch_})
      buffer->emplace(*gpu_, std::min(rows, kLogitRows), spec_.vocabulary, FloatType::F32);
    if (limits.adapters > 0) adapters_.emplace(*gpu_, spec_, limits, rows);
    last_tokens_.make_room(*gpu_, rows * sizeof(TokenId));
    if (spec_.ranks == 1) return;
    const int logit_rows = std::min(rows, kLogitRows);
    own_logits_.emplace(*gpu_, logit_rows, spec_.own_tokens(), FloatType::F32);
    gathered_logits_.emplace(*gpu_, logit_rows * spec_.ranks, spec_.own_tokens(), FloatType::F32);
    gpu_->join(*group_);
  }

  std::unique_ptr<Activations> allocate(int columns, Role role) override {
    return std::make_unique<DeviceRows>(*gpu_, bucket_of(limits_.rows), columns,
                                        role == Role::Residual ? FloatType::F32 : type_);
  }

  std::unique_ptr<Matrix> load(const ops::LinearWeights& linear, Progress& progress) override {
    if (!loader_) loader_.emplace(*gpu_, threads_);
    matmuls_->make_room_for(linear);
    return loader_->load(linear, type_, progress);
  }

  std::unique_ptr<Norm> load(const ops::NormWeights& norm) override {
    return std::make_unique<DeviceNorm>(*gpu_, norm, spec_.norm_epsilon);
  }

  void load(int slot, const model::Adapter& adapter) override { adapters_->load(slot, adapter); }

  void begin(const Step& step) override {
    ensure(step.rows() <= limits_.rows, "a step is within the limits");
    loader_.reset();
    step_ = &step;
    records_.emplace(step, spec_, attention_->planner(), limits_.block_size);
    rows_ = records_->rows;
    has_sampled_ = false;
    fp8_inputs().forget();
    if (transfers_.send(step, *records_)) launcher_.forget_graphs();
    attention_->begin(*records_, transfers_);
    adapter_slots_ = records_->row_adapters;
    if (!step.copies.empty()) gpu_->launch(attention_->block_copies(std::ssize(step.copies)));
    launcher_.begin(rows_, records_->is_regular, records_->has_adapters);
  }

  void prepare_for(const Matrix& weights) override {
    matmuls_->prepare_for(rows_, on_device(weights));
  }

  void embed(const Matrix& table, Activations& out) override {
    const DeviceMatrix& matrix = on_device(table);
    Embed task{rows_,
               transfers_.record<TokenId>(records_->tokens),
               last_tokens_.at<TokenId>(),
               {},
               rows_of(out),
               spec_.first_own_token(),
               spec_.own_tokens()};
    fp8_inputs().forget();
    if (const auto* tiles = std::get_if<Tiles>(&matrix.parts[0].weights))
      return launcher_.launch(EmbedTiles{task, *tiles, matrix.columns, type_});
    task.table = std::get<Rows>(matrix.parts[0].weights);
    launcher_.launch(task);
  }

  void norm(const Activations& in, const Norm& weights, Activations& out) override {
    normalize(in, weights, out, false);
  }

  void add_norm(const Activations& in, const Norm& weights, Activations& residual) override {
    normalize(in, weights, residual, true);
  }

  void norm_heads(const Norm& query, const Norm& key, Activations& qkv) override {
    launcher_.launch(NormalizeHeads{rows_, spec_.heads, spec_.kv_heads, factors_of(query),
                                    factors_of(key), rows_of(qkv)});
  }

  void linear(const Activations& in, const Matrix& weights, Activations& out) override {
    matmuls_->multiply({rows_, rows_of(in), on_device(weights), rows_of(out)});
  }

  void add_linear(const Activations& in, const Matrix& weights, Activations& residual) override {
    matmuls_->multiply({rows_, rows_of(in), on_device(weights), rows_of(residual), true});
  }

  void add(const Activations& in, Activations& residual) override {
    if (rows_ > 0) launcher_.launch(Finish{rows_, {}, rows_of(in), {}, rows_of(residual), true});
  }

  void sum_over_ranks(Activations& rows) override {
    fp8_inputs().forget();
    if (rows_ > 0) launcher_.launch(AllReduce{rows_, rows_of(rows)});
  }

  void activated_linear(const Activations& in, const Matrix* gate, const Matrix& up,
                        Activations& out) override {
    matmuls_->multiply({rows_, rows_of(in), on_device(up), rows_of(out), false, spec_.activation,
                        static_cast<const DeviceMatrix*>(gate)});
  }

  void activate(const Activations* gate, Activations& up) override {
    if (rows_ == 0) return;
    launcher_.launch(Finish{.rows = rows_,
                            .epilogue = {.activates = true, .activation = spec_.activation},
                            .sums = rows_of(up),
                            .gate = gate != nullptr ? rows_of(*gate) : Rows(),
                            .out = rows_of(up),
                            .rounded = fp8_inputs().beside(rows_of(up))});
  }

  void add_low_rank(const Activations& in, int layer, model::Adapted matmul,
                    Activations& out) override {
    if (rows_ == 0) return;
    fp8_inputs().forget();
    adapters_->add(launcher_, rows_, transfers_.record<int>(adapter_slots_), rows_of(in),
                   model::Adapter::index_of(layer, matmul), rows_of(out));
  }

  void rope_and_cache(int layer, Activations& qkv) override {
    attention_->rope_and_cache(launcher_, layer, rows_of(qkv));
  }

  void attend(int layer, const Activations& /*qkv*/, Activations& out) override {
    attention_->attend(launcher_, layer, rows_of(out),
                       fp8_inputs().beside_parts_of(static_cast<const DeviceRows&>(out)));
  }

  void keep_output_rows(Activations& first, Activations& second) override {
    rows_ = records_->outputs;
    adapter_slots_ = records_->output_adapters;
    const int kept = static_cast<int>(step_->outputs.size());
    if (kept == 0 || kept == step_->rows()) return;
    fp8_inputs().forget();
    for (const Activations* moved : {&first, &second})
      launcher_.launch(
          KeepRows{kept, transfers_.record<int>(records_->output_rows), rows_of(*moved)});
  }

  void sample(const Activations& in, const Matrix& head) override {
    has_sampled_ = true;
    for (int first = 0; first < rows_; first += kLogitRows) {
      const int count = std::min(kLogitRows, rows_ - first);
      make_logits(count, rows_of(in).from(first), on_device(head));
      launcher_.launch(Sample{.rows = count,
                              .vocabulary = spec_.vocabulary,
                              .tasks = transfers_.record<SampleTask>(records_->tasks) + first,
                              .adjustments = transfers_.record<Step::Adjustment>(records_->tail),
                              .masks = transfers_.record<std::uint32_t>(records_->tail),
                              .logits = logits_->rows,
                              .scratch = sampler_scratch_->rows,
                              .results = transfers_.results() + first,
                              .tops = transfers_.tops(),
                              .last_tokens = last_tokens_.at<TokenId>() + first});
      for (int row = 0; row < count && first + row < std::ssize(step_->outputs); ++row) {
        if (step_->outputs[first + row].keep_logits)
          transfers_.keep_logits(first + row, logits_->rows.at(row), spec_.vocabulary);
      }
    }
  }

  void end() override {
    launcher_.end();
    transfers_.receive(has_sampled_);
    step_ = nullptr;
  }

  void read(const Activations& in, std::span<float> values) override {
    read_rows(*gpu_, static_cast<const DeviceRows&>(in), values);
  }

  void write(std::span<const float> values, Activations& out) override {
    fp8_inputs().forget();
    write_rows(*gpu_, values, static_cast<DeviceRows&>(out));
  }

  StepResult take_result() override { return transfers_.take(); }

 private:
  bool has_fp8_matmuls() const { return budget_.matmul_needs().fp8_columns > 0; }
  Fp8Inputs& fp8_inputs() { return matmuls_->fp8_inputs(); }

  void make_logits(int count, const Rows& in, const DeviceMatrix& head) {
    matmuls_->multiply({count, in, head, (own_logits_ ? own_logits_ : logits_)->rows});
    if (!own_logits_) return;
    launcher_.launch(AllGather{count, own_logits_->rows, gathered_logits_->rows});
    launcher_.launch(JoinColumns{count, gathered_logits_->rows, logits_->rows});
  }

  void normalize(const Activations& in, const Norm& weights, Activations& out, bool adds) {
    if (rows_ == 0) return;
    launcher_.launch(Normalize{rows_, factors_of(weights), rows_of(in), rows_of(out), adds,
                               fp8_inputs().beside(rows_of(out))});
  }

  const std::unique_ptr<Gpu> gpu_;
  parallel::Group* const group_;
  const model::ModelSpec spec_;
  const FloatType type_;
  const ops::CacheType cache_type_;
  const std::vector<ops::CacheScales> cache_scales_;
  const std::vector<float> frequencies_;
  const int threads_;
  Launcher launcher_;
  Transfers transfers_;
  const Budget budget_;
  std::optional<Loader> loader_;

  StepLimits limits_{};
  std::optional<PagedAttention> attention_;
  std::optional<MatmulDispatcher> matmuls_;
  std::optional<Adapters> adapters_;
  std::optional<DeviceRows> logits_, sampler_scratch_;
  std::optional<DeviceRows> own_logits_, gathered_logits_;  ///< with several ranks
  GrowingMemory last_tokens_{GrowingMemory::Place::Device};

  const Step* step_ = nullptr;
  std::optional<StepRecords> records_;
  int rows_ = 0;                   ///< padded
  std::size_t adapter_slots_ = 0;  ///< of those rows, in the records
  bool has_sampled_ = false;
};

}  // namespace

std::unique_ptr<Backend> open_backend(std::unique_ptr<Gpu> gpu, const model::Model& model,
                                      const EngineOptions& options, parallel::Group* group) {
  return std::make_unique<CudaBackend>(std::move(gpu), model, options, group);
}

}  // namespace chaski::backend::cuda
