#include "backend/cpu/cpu_backend.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "backend/cpu/attention/attention.h"
#include "backend/cpu/limits.h"
#include "backend/cpu/matmul/adapters.h"
#include "backend/cpu/matmul/dispatcher.h"
#include "backend/cpu/rank_exchange.h"
#include "backend/cpu/sampler.h"
#include "base/error.h"
#include "base/system/host_limits.h"

namespace chaski::backend::cpu {
namespace {

// Matmuls are at full speed well before this, and a longer step would hold up decoding.
constexpr BatchLimits kAdvice{.rows = 512, .sequences = 256};
constexpr int kLogitRows = 64;

struct PaddedNorm final : Norm {
  int size;
  std::vector<float> scale, bias;
};

const FloatRows& rows_of(const Activations& activations) {
  return static_cast<const FloatRows&>(activations);
}

FloatRows& rows_of(Activations& activations) {
  return static_cast<FloatRows&>(activations);
}

const PackedMatrix& packed(const Matrix& matrix) {
  return static_cast<const PackedMatrix&>(matrix);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const model::Model& model, const Kernels& kernels, int threads,
             const RankPlacement& placement)
      : placement_(placement),
        spec_(model.spec),
        dtype_(model.dtype),
        cache_type_(model.cache_type),
        cache_scales_(model.weights.cache_scales),
        frequencies_(spec_.rope.frequencies(model.weights.rope_divisors)),
        typical_encoding_(model.weights.layers[0].up.segments[0]->encoding()),
        only_looked_up_(model.weights.head ? model.weights.embedding.segments[0] : nullptr),
        kernels_(kernels),
        pool_(threads),
        samplers_(threads, Sampler(kernels, spec_.vocabulary)) {}

  std::string description() const override {
    return fmt::format("CPU, {} kernels, {} thread{}", kernels_.name, pool_.size(),
                       pool_.size() == 1 ? "" : "s");
  }

  BatchLimits advice() const override { return kAdvice; }
  bool is_asynchronous() const override { return false; }
  std::uint64_t available_memory() const override {
    return std::min(chaski::available_memory(), placement_.max_host_memory);
  }

  std::uint64_t working_bytes(const StepLimits& limits) const override {
    return MatmulDispatcher::bytes_for(pool_.size(), limits.rows, widest_input()) +
           buffer_bytes(limits.rows, kLogitRows);
  }

  std::uint64_t touched_bytes(const StepLimits& limits, int outputs) const override {
    return MatmulDispatcher::bytes_for(pool_.size(), limits.rows, widest_input(),
                                       typical_input().type) +
           buffer_bytes(limits.rows, std::min(outputs, kLogitRows));
  }

  std::uint64_t cache_bytes_per_token() const override {
    return KvCache::bytes_per_slot(spec_, cache_type_);
  }

  DeviceLimits measure_limits() override {
    return cpu::measure_limits(kernels_, pool_, typical_input());
  }

  bool can_leave_weights() const override { return true; }
  void limit_weights(std::uint64_t bytes) override { room_for_weights_ = bytes; }

  void reserve(const StepLimits& limits, int cache_blocks) override {
    max_rows_ = limits.rows;
    matmuls_.emplace(kernels_, pool_, dtype_, limits.rows, widest_input());
    attention_.emplace(kernels_, pool_, spec_, frequencies_,
                       KvCache(spec_, cache_type_,
                               std::size_t{1} * cache_blocks * limits.block_size, cache_scales_),
                       limits);
    if (limits.adapters > 0)
      adapters_.emplace(kernels_, pool_, dtype_, limits,
                        std::max(widest_input(), spec_.qkv_width()));
    logits_.emplace(kLogitRows, spec_.vocabulary);
    if (spec_.ranks > 1) exchange_.emplace(*placement_.group, spec_, kLogitRows);
  }

  std::unique_ptr<Activations> allocate(int columns, Role /*role*/) override {
    return std::make_unique<FloatRows>(max_rows_, columns);
  }

  std::unique_ptr<Matrix> load(const ops::LinearWeights& linear, Progress& progress) override {
    using enum PackedMatrix::Place;
    const std::uint64_t bytes = PackedMatrix::bytes_for(linear);
    if (room_for_weights_) {
      if (bytes > *room_for_weights_ || linear.segments[0] == only_looked_up_)
        return std::make_unique<PackedMatrix>(linear, pool_, progress, File);
      *room_for_weights_ -= bytes;
    }
    return std::make_unique<PackedMatrix>(linear, pool_, progress, Memory);
  }

  std::unique_ptr<Norm> load(const ops::NormWeights& norm) override {
    auto weights = std::make_unique<PaddedNorm>();
    weights->size = static_cast<int>(norm.scale.size());
    weights->scale = norm.scale;
    weights->bias = norm.bias;
    weights->scale.resize(round_up(weights->size, kBandRows));
    if (!norm.bias.empty()) weights->bias.resize(weights->scale.size());
    return weights;
  }

  void load(int slot, const model::Adapter& adapter) override { adapters_->load(slot, adapter); }

  void begin(const Step& step) override {
    ensure(step.rows() <= max_rows_, "a step is within the limits");
    step_ = &step;
    rows_ = step.rows();
    attention_->begin(step);
    if (adapters_) adapters_->assign(step.adapter_slots());
  }

  void embed(const Matrix& table, Activations& out) override {
    pool_.for_each(rows_, [&](int row, int /*thread*/) {
      const TokenId token = step_->tokens[row];
      const int own =
          (token >= 0 ? token : last_tokens_.at(Step::carried(token))) - spec_.first_own_token();
      float* values = rows_of(out).row(row);
      if (own >= 0 && own < spec_.own_tokens()) return packed(table).read_row(own, values);
      std::fill_n(values, spec_.hidden, 0.0F);
    });
  }

  void norm(const Activations& in, const Norm& weights, Activations& out) override {
    pool_.for_each(rows_, [&](int row, int /*thread*/) {
      normalize(rows_of(in).row(row), weights, rows_of(out).row(row));
    });
  }

  void add_norm(const Activations& in, const Norm& weights, Activations& residual) override {
    pool_.for_each(rows_, [&](int row, int /*thread*/) {
      normalize(rows_of(in).row(row), weights, rows_of(residual).row(row), true);
    });
  }

  void norm_heads(const Norm& query, const Norm& key, Activations& qkv) override {
    pool_.for_each(rows_, [&](int row, int /*thread*/) {
      for (int head = 0; head < spec_.heads + spec_.kv_heads; ++head) {
        float* values = rows_of(qkv).row(row) + head * spec_.head_size;
        normalize(values, head < spec_.heads ? query : key, values);
      }
    });
  }

  void linear(const Activations& in, const Matrix& weights, Activations& out) override {
    matmuls_->multiply(all_of(in), packed(weights), MatmulDispatcher::Write::Replace, rows_of(out));
  }

  void add_linear(const Activations& in, const Matrix& weights, Activations& residual) override {
    matmuls_->multiply(all_of(in), packed(weights), MatmulDispatcher::Write::Add,
                       rows_of(residual));
  }

  void add(const Activations& in, Activations& residual) override {
    pool_.for_each(rows_, [&](int row, int /*thread*/) {
      float* sums = rows_of(residual).row(row);
      std::transform(sums, sums + spec_.hidden, rows_of(in).row(row), sums, std::plus());
    });
  }

  void sum_over_ranks(Activations& rows) override { exchange_->sum(rows_of(rows), rows_); }

  void activated_linear(const Activations& in, const Matrix* gate, const Matrix& up,
                        Activations& out) override {
    matmuls_->multiply_activated(all_of(in), static_cast<const PackedMatrix*>(gate), packed(up),
                                 spec_.activation, rows_of(out));
  }

  void activate(const Activations* gate, Activations& up) override {
    pool_.for_each(rows_, [&](int row, int /*thread*/) {
      float* values = rows_of(up).row(row);
      kernels_.activate(spec_.activation, gate != nullptr ? rows_of(*gate).row(row) : values,
                        gate != nullptr ? values : nullptr, round_up(spec_.feed_forward, kBandRows),
                        values);
    });
  }

  void add_low_rank(const Activations& in, int layer, model::Adapted matmul,
                    Activations& out) override {
    adapters_->add(rows_of(in), model::Adapter::index_of(layer, matmul), rows_of(out));
  }

  void rope_and_cache(int layer, Activations& qkv) override {
    attention_->rope_and_cache(layer, rows_of(qkv));
  }

  void attend(int layer, const Activations& qkv, Activations& out) override {
    attention_->attend(layer, rows_of(qkv), rows_of(out));
  }

  void keep_output_rows(Activations& first, Activations& second) override {
    rows_ = static_cast<int>(step_->outputs.size());
    if (adapters_) adapters_->keep_output_rows(*step_);
    for (FloatRows* rows : {&rows_of(first), &rows_of(second)}) {
      for (int row = 0; row < rows_; ++row) {
        const int from = step_->outputs[row].row;
        if (from != row) std::copy_n(rows->row(from), rows->columns(), rows->row(row));
      }
    }
  }

  void sample(const Activations& in, const Matrix& head) override {
    StepResult& result = results_.emplace_back(rows_);
    for (int first = 0; first < rows_; first += kLogitRows) {
      const int count = std::min(kLogitRows, rows_ - first);
      matmuls_->multiply({rows_of(in), first, count}, packed(head),
                         MatmulDispatcher::Write::Replace,
                         exchange_ ? exchange_->own_logits() : *logits_);
      if (exchange_) exchange_->join_logits(count, *logits_);
      pool_.for_each(count, [&](int row, int thread) {
        result[first + row] =
            samplers_[thread].run(*step_, step_->outputs[first + row], logits_->row(row));
      });
    }
    last_tokens_.clear();
    for (const OutputResult& output : result) last_tokens_.push_back(output.score.token);
    if (exchange_) exchange_->agree_on(last_tokens_);
  }

  void end() override { step_ = nullptr; }

  void read(const Activations& in, std::span<float> values) override {
    const int columns = rows_of(in).columns();
    for (int row = 0; row < rows_; ++row)
      std::copy_n(rows_of(in).row(row), columns, &values[std::size_t{1} * row * columns]);
  }

  void write(std::span<const float> values, Activations& out) override {
    const int columns = rows_of(out).columns();
    for (int row = 0; row < rows_; ++row)
      std::copy_n(&values[std::size_t{1} * row * columns], columns, rows_of(out).row(row));
  }

  StepResult take_result() override {
    StepResult result = std::move(results_.front());
    results_.pop_front();
    return result;
  }

 private:
  void normalize(const float* in, const Norm& weights, float* out, bool adds = false) const {
    const auto& norm = static_cast<const PaddedNorm&>(weights);
    kernels_.normalize({in, out, norm.size, norm.scale.data(),
                        norm.bias.empty() ? nullptr : norm.bias.data(), spec_.norm_epsilon, adds});
  }

  std::uint64_t buffer_bytes(int rows, int logit_rows) const {
    std::uint64_t bytes = PagedAttention::bytes_for(pool_.size(), spec_, rows) +
                          FloatRows::bytes_for(logit_rows, spec_.vocabulary) +
                          pool_.size() * Sampler::bytes_for(spec_.vocabulary);
    for (const int columns :
         {spec_.hidden, spec_.hidden, spec_.qkv_width(), spec_.query_width(), spec_.feed_forward}) {
      bytes += FloatRows::bytes_for(rows, columns);
    }
    if (spec_.ranks == 1) return bytes;
    return bytes + FloatRows::bytes_for(rows, spec_.hidden) +
           RankExchange::bytes_for(spec_, logit_rows);
  }

  InputFormat typical_input() const {
    return input_format_for(typical_encoding_, kernels_, dtype_);
  }

  int widest_input() const {
    // Padded, a rank's share of act-order columns can be as wide as all of them.
    return std::max({spec_.hidden, spec_.query_width() * spec_.ranks, spec_.feed_forward});
  }

  MatmulDispatcher::Input all_of(const Activations& in) const { return {rows_of(in), 0, rows_}; }

  const RankPlacement placement_;
  const model::ModelSpec spec_;
  const FloatType dtype_;
  const ops::CacheType cache_type_;
  const std::vector<ops::CacheScales> cache_scales_;
  const std::vector<float> frequencies_;
  const quant::Encoding typical_encoding_;
  const quant::Weights only_looked_up_;  ///< an embedding that is not also the head
  const Kernels& kernels_;
  ThreadPool pool_;
  std::vector<Sampler> samplers_;

  std::optional<std::uint64_t> room_for_weights_;
  int max_rows_ = 0;
  std::optional<MatmulDispatcher> matmuls_;
  std::optional<PagedAttention> attention_;
  std::optional<Adapters> adapters_;
  std::optional<FloatRows> logits_;
  std::optional<RankExchange> exchange_;

  const Step* step_ = nullptr;
  int rows_ = 0;
  std::vector<TokenId> last_tokens_;
  std::deque<StepResult> results_;
};

}  // namespace

Device describe_device() {
  Device device{"cpu", usable_cores(), available_memory()};
  for (const auto& [kernels, runs_here] : kernel_paths()) {
    device.built_paths.emplace_back(kernels->name);
    if (runs_here) device.usable_paths.emplace_back(kernels->name);
  }
  return device;
}

std::unique_ptr<Backend> open_backend(const model::Model& model, const EngineOptions& options,
                                      const RankPlacement& placement) {
  return std::make_unique<CpuBackend>(model, choose_kernels(options.isa),
                                      options.threads.value_or(usable_cores()), placement);
}

}  // namespace chaski::backend::cpu
