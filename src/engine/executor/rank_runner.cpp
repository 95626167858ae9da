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
Offer common_to(const std::vector<Offer>& offers) {
  Offer common = offers[0];
  MemoryNeeds& needs = common.needs;
  for (const Offer& offer : offers) {
    if (offer.is_gpu != common.is_gpu)
      fail("only some of the ranks have a GPU; choose with --device");
    common.sizes = {std::min(common.sizes.rows, offer.sizes.rows),
                    std::min(common.sizes.sequences, offer.sizes.sequences)};
    needs.available = std::min(needs.available, offer.needs.available);
    needs.weights = std::max(needs.weights, offer.needs.weights);
    needs.working = std::max(needs.working, offer.needs.working);
  }
  if (offers.size() > 1)
    common.description = fmt::format("{} ranks, each {}", offers.size(), common.description);
  return common;
}

/// Ranks of this host open the very files that the front did, though the hub's branch or the
/// front's working folder may have moved since. Other hosts find their own.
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
  RankRunner(Job& job, const EngineOptions& options)
      : job_(job),
        tag_(job.new_tag()),
        ranks_(options.tensor_parallel_size),
        first_rank_(options.data_parallel_rank * ranks_) {}

  ~RankRunner() override {
    try {
      send(Order::Close);
      for (int open = ranks_; open > 0;)
        open -= Unpacker(job_.await(tag_).bytes).next<Reply>() == Reply::Closed ? 1 : 0;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): lost ranks have nothing to close
    }
  }

  void open(const model::Model& model, const EngineOptions& options) {
    send(Order::Open,
         Opening{std::string(kVersion),
                 first_rank_,
                 ranks_,
                 footprint_of(model.spec, model.weights, model.cache_type).weight_bytes,
                 snapshot_of(model),
                 is_quiet(),
                 {options_for_ranks(model), options.device, options.isa, options.threads,
                  options.max_num_seqs, options.max_num_batched_tokens, options.block_size,
                  options.enforce_eager, options.mmap, options.mlock, options.max_loras,
                  options.max_lora_rank}});
    offer_ = common_to(receive_from_all<Offer>());
    works_together_ = true;
  }

  const Offer& offer() const override { return offer_; }

  void load(const Loading& loading) override {
    send(Order::Load, loading);
    for (int rank = 0; rank < ranks_; ++rank) receive();
  }

  void load_adapter(int slot, const model::Adapter& adapter) override {
    send(Order::LoadAdapter, slot, adapter);
  }

  bool is_asynchronous() const override { return true; }

  void start(const backend::Step& step) override {
    send(Order::Start, step);
    // A CPU would keep the result until it had done the next step, too.
    if (!offer_.is_gpu) send(Order::TakeResult);
  }

  backend::StepResult take_result() override {
    if (offer_.is_gpu) send(Order::TakeResult);
    return receive().next<backend::StepResult>();
  }

  std::string loss() const override { return job_.loss(); }

  backend::DeviceLimits measure_limits() override {
    send(Order::MeasureLimits);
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
    send(Order::PeakMemory);
    return std::ranges::max(receive_from_all<std::uint64_t>());
  }

 private:
  void send(Order order, const auto&... argument) {
    job_.order(first_rank_, ranks_, pack(order, tag_, argument...));
  }

  Unpacker receive() {
    parallel::Letter letter = job_.await(tag_);
    Unpacker reply(std::move(letter.bytes));
    if (reply.next<Reply>() == Reply::Done) return reply;
    const std::string cause = fmt::format("rank {}: {}", letter.sender, reply.next<std::string>());
    // The others may be waiting for that one, for ever.
    if (works_together_) job_.lose(cause);
    throw Error(cause);
  }

  template <typename Result>
  std::vector<Result> receive_from_all() {
    std::vector<Result> results(ranks_);
    for (Result& result : results) result = receive().next<Result>();
    return results;
  }

  Job& job_;
  const int tag_;
  const int ranks_;
  const int first_rank_;
  Offer offer_{};
  bool works_together_ = false;
};

}  // namespace

std::unique_ptr<Runner> open_rank_runner(Job& job, const model::Model& model,
                                         const EngineOptions& options) {
  // Apart from the constructor, so that ranks are closed after a refusal too.
  auto runner = std::make_unique<RankRunner>(job, options);
  runner->open(model, options);
  return runner;
}

}  // namespace chaski::engine
