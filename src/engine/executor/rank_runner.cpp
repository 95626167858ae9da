#include "engine/executor/rank_runner.h"

#include <algorithm>
#include <filesystem>

#include "base/log.h"
#include "chaski/version.h"
#include "engine/executor/commands.h"
#include "model/footprint.h"

namespace chaski::engine {
namespace {

using parallel::pack;
using parallel::Unpacker;

/// What all of them can do.
DeviceCapacity common_to(const std::vector<DeviceCapacity>& capacities) {
  DeviceCapacity common = capacities[0];
  MemoryNeeds& needs = common.needs;
  for (const DeviceCapacity& capacity : capacities) {
    if (capacity.is_gpu != common.is_gpu)
      fail("only some of the ranks have a GPU; choose with --device");
    common.sizes = {std::min(common.sizes.rows, capacity.sizes.rows),
                    std::min(common.sizes.sequences, capacity.sizes.sequences)};
    needs.available = std::min(needs.available, capacity.needs.available);
    needs.weights = std::max(needs.weights, capacity.needs.weights);
    needs.expert_weights = std::max(needs.expert_weights, capacity.needs.expert_weights);
    needs.working = std::max(needs.working, capacity.needs.working);
    needs.state = std::max(needs.state, capacity.needs.state);
  }
  if (capacities.size() > 1)
    common.description = fmt::format("{} ranks, each {}", capacities.size(), common.description);
  return common;
}

/// Ranks of this host open the very files that the driver did, though the hub's branch or the
/// driver's working folder may have moved since. Other hosts find their own.
ModelOptions options_for_ranks(const model::Model& model) {
  ModelOptions options = model.options;
  if (parallel::own_role() != parallel::Role::Alone) return options;
  const auto use = [](std::string& name, const std::filesystem::path& path) {
    if (!name.empty() && !path.empty()) name = std::filesystem::absolute(path);
  };
  use(options.model, model.path);
  use(options.tokenizer, model.tokenizer_path);
  use(options.quantization_param_path, options.quantization_param_path);
  options.revision.clear();
  return options;
}

class RankRunner final : public Runner {
 public:
  RankRunner(RankPool& pool, const EngineOptions& options)
      : pool_(pool),
        tag_(pool.new_tag()),
        ranks_(options.tensor_parallel_size),
        first_rank_(options.data_parallel_rank * ranks_) {}

  ~RankRunner() override {
    try {
      send(Command::Close);
      for (int open = ranks_; open > 0;)
        open -= Unpacker(pool_.await(tag_).bytes).next<Reply>() == Reply::Closed ? 1 : 0;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): lost ranks have nothing to close
    }
  }

  void open(const model::Model& model, const EngineOptions& options) {
    send(Command::Open,
         Opening{
             std::string(kVersion),
             first_rank_,
             ranks_,
             footprint_of(model.spec, model.weights, model.cache_type).weight_bytes,
             snapshot_of(model),
             is_quiet(),
             {options_for_ranks(model), options.device, options.isa, options.threads,
              options.max_num_seqs, options.max_num_batched_tokens, options.block_size,
              options.enforce_eager, options.mmap, options.mlock, options.max_loras,
              options.max_lora_rank, options.speculative_model, options.num_speculative_tokens}});
    capacity_ = common_to(receive_from_all<DeviceCapacity>());
    works_together_ = true;
  }

  const DeviceCapacity& capacity() const override { return capacity_; }

  backend::HeldShares load(const Loading& loading) override {
    send(Command::Load, loading);
    backend::HeldShares mean{0, 0};
    for (const backend::HeldShares& own : receive_from_all<backend::HeldShares>())
      mean = {mean.dense + own.dense / ranks_, mean.experts + own.experts / ranks_};
    return mean;
  }

  void load_adapter(int slot, const model::Adapter& adapter) override {
    send(Command::LoadAdapter, slot, adapter);
  }

  bool is_asynchronous() const override { return true; }

  void start(const backend::Step& step) override {
    send(Command::Start, step);
    // A CPU would keep the result until it had done the next step, too.
    if (!capacity_.is_gpu) send(Command::TakeResult);
  }

  backend::StepResult take_result() override {
    if (capacity_.is_gpu) send(Command::TakeResult);
    Unpacker reply = receive();
    auto result = reply.next<backend::StepResult>();
    experts_read_ = reply.next<std::uint64_t>();
    return result;
  }

  std::uint64_t experts_read() const override { return experts_read_; }

  std::string loss() const override { return pool_.loss(); }

  backend::DeviceLimits measure_limits() override {
    send(Command::MeasureLimits);
    backend::DeviceLimits total{};
    for (const backend::DeviceLimits& own : receive_from_all<backend::DeviceLimits>()) {
      total.bytes_per_second += own.bytes_per_second;
      total.operations_per_second += own.operations_per_second;
      total.attention_operations_per_second += own.attention_operations_per_second;
      total.arithmetic = own.arithmetic;
    }
    return total;
  }

  std::uint64_t peak_memory() override {
    send(Command::PeakMemory);
    return std::ranges::max(receive_from_all<std::uint64_t>());
  }

 private:
  void send(Command command, const auto&... argument) {
    pool_.command(first_rank_, ranks_, pack(command, tag_, argument...));
  }

  Unpacker receive() {
    parallel::Message message = pool_.await(tag_);
    Unpacker reply(std::move(message.bytes));
    if (reply.next<Reply>() == Reply::Done) return reply;
    const std::string cause = fmt::format("rank {}: {}", message.sender, reply.next<std::string>());
    // The others may be waiting for that one, for ever.
    if (works_together_) pool_.lose(cause);
    throw Error(cause);
  }

  template <typename Result>
  std::vector<Result> receive_from_all() {
    std::vector<Result> results(ranks_);
    for (Result& result : results) result = receive().next<Result>();
    return results;
  }

  RankPool& pool_;
  std::uint64_t experts_read_ = 0;
  const int tag_;
  const int ranks_;
  const int first_rank_;
  DeviceCapacity capacity_{};
  bool works_together_ = false;
};

}  // namespace

std::unique_ptr<Runner> open_rank_runner(RankPool& pool, const model::Model& model,
                                         const EngineOptions& options) {
  // Apart from the constructor, so that ranks are closed after a refusal too.
  auto runner = std::make_unique<RankRunner>(pool, options);
  runner->open(model, options);
  return runner;
}

}  // namespace chaski::engine
