#include "engine/executor/rank.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/log.h"
#include "base/system/host_limits.h"
#include "chaski/version.h"
#include "engine/decoding/draft_options.h"
#include "engine/executor/commands.h"
#include "engine/executor/rank_pool.h"
#include "model/footprint.h"
#include "model/sharding/shard.h"

namespace chaski::engine {
namespace {

using parallel::pack;
using parallel::Role;

RankTask rank_task = nullptr;

/// Splits the cores with the ranks of the host that were given the same ones, and returns how many
/// threads this one can run. Memory then comes from the node that first touches it.
int take_cores(parallel::Group& host) {
  const std::vector<int> cpus = allowed_cpus();
  const std::array<int, 2> own = {cpus.front(), cpus.back()};
  const auto all = host.gathered<std::array<int, 2>>({&own, 1});
  const auto sharers = static_cast<int>(std::ranges::count(all, own));
  const auto place = static_cast<int>(std::count(all.begin(), all.begin() + host.rank(), own));
  keep_to_cpus(share_of_cpus(cpus, place, sharers));
  return std::clamp(usable_cores(cpus) / sharers, 1, usable_cores());
}

class Rank {
 public:
  explicit Rank(parallel::RankWorld& world) : world_(world) {
    const std::unique_ptr<parallel::Group> host = world.group_of_host();
    // Measured before any rank of the host loads, which take_cores makes them wait for.
    placement_ = {nullptr, host->rank(), host->size(), available_memory() / host->size()};
    threads_ = take_cores(*host);
  }

  /// Returns whether more will come.
  bool follow(parallel::Unpacker message) {
    const auto command = message.next<Command>();
    const auto tag = message.next<int>();
    if (command == Command::Quit) return false;
    try {
      if (parallel::Bytes reply = reply_to(command, tag, message); !reply.empty())
        world_.send(parallel::World::kDriver, tag, std::move(reply));
    } catch (const std::exception& error) {
      shares_[tag].has_failed = true;
      world_.send(parallel::World::kDriver, tag, pack(Reply::Failed, std::string(error.what())));
    }
    return true;
  }

 private:
  struct Share {
    std::unique_ptr<parallel::Group> group;
    std::unique_ptr<Runner> runner;
    model::Model whole;
    bool shows_progress = false;
    bool has_failed = false;
  };

  parallel::Bytes reply_to(Command command, int tag, parallel::Unpacker& message) {
    if (command == Command::Close) {
      shares_.erase(tag);
      return pack(Reply::Closed);
    }
    Share& share = shares_[tag];
    if (share.has_failed) return {};
    switch (command) {
      case Command::Open:
        open(message.next<Opening>(), share);
        return pack(Reply::Done, share.runner->capacity());
      case Command::Load: {
        const QuietThread quiet(!share.shows_progress);
        return pack(Reply::Done, share.runner->load(message.next<Loading>()));
      }
      case Command::LoadAdapter: {
        const auto slot = message.next<int>();
        share.runner->load_adapter(slot, shard_of(message.next<model::Adapter>(), share.whole,
                                                  share.group->rank(), share.group->size()));
        return {};
      }
      case Command::Start:
        share.runner->start(message.next<backend::Step>());
        return {};
      case Command::TakeResult: {
        const backend::StepResult result = share.runner->take_result();
        return share.group->rank() == 0 ? pack(Reply::Done, result, share.runner->experts_read())
                                        : parallel::Bytes();
      }
      case Command::RunTask:
        if (message.next<std::string>() != kVersion)
          fail("every rank must run chaski {}", kVersion);
        share.group = world_.group_of(0, world_.size());
        rank_task(message.next<parallel::Bytes>(),
                  {*share.group, threads_, placement_.max_host_memory});
        share.group.reset();
        return pack(Reply::Done);
      case Command::MeasureLimits:
        return pack(Reply::Done, share.runner->measure_limits());
      default:
        return pack(Reply::Done, share.runner->peak_memory());
    }
  }

  void open(const Opening& opening, Share& share) {
    share.group = world_.group_of(opening.first_rank, opening.ranks);
    share.shows_progress = !opening.is_quiet && opening.first_rank + share.group->rank() == 0;
    if (opening.version != kVersion)
      fail("it runs chaski {}, and the first runs {}", kVersion, opening.version);

    const RankOptions& given = opening.options;
    EngineOptions options{given.model, given.device, given.isa, given.threads.value_or(threads_)};
    options.max_num_seqs = given.max_num_seqs;
    options.max_num_batched_tokens = given.max_num_batched_tokens;
    options.block_size = given.block_size;
    options.enforce_eager = given.enforce_eager;
    options.mmap = given.mmap;
    options.mlock = given.mlock;
    options.max_loras = given.max_loras;
    options.max_lora_rank = given.max_lora_rank;
    options.speculative_model = given.speculative_model;
    options.num_speculative_tokens = given.num_speculative_tokens;

    // The driver has said all that there is to say of the model.
    const QuietThread quiet(true);
    model::Model& model = share.whole = for_drafts(model::open_model(options), options);
    model.tokenizer.reset();
    model.grammars.reset();
    if (footprint_of(model.spec, model.weights, model.cache_type).weight_bytes !=
            opening.weight_bytes ||
        snapshot_of(model) != opening.snapshot)
      fail("its {} is not the model that the first host has", options.model);
    backend::RankPlacement placement = placement_;
    placement.group = share.group.get();
    share.runner = open_device_runner(shard_of(model, placement.group->rank(), opening.ranks),
                                      options, placement);
  }

  parallel::RankWorld& world_;
  backend::RankPlacement placement_;
  int threads_;
  std::map<int, Share> shares_;  ///< by tag
};

}  // namespace

void set_rank_task(RankTask task) {
  rank_task = task;
}

void run_rank_task(int ranks, const parallel::Bytes& argument) {
  RankPool& pool = RankPool::with_ranks(ranks);
  const int tag = pool.new_tag();
  pool.command(0, ranks, pack(Command::RunTask, tag, std::string(kVersion), argument));
  for (int done = 0; done < ranks; ++done) {
    parallel::Message message = pool.await(tag);
    parallel::Unpacker reply(std::move(message.bytes));
    if (reply.next<Reply>() == Reply::Done) continue;
    // The other ranks may be waiting for that one.
    const std::string cause = fmt::format("rank {}: {}", message.sender, reply.next<std::string>());
    pool.lose(cause);
    throw Error(cause);
  }
}

void follow_commands(parallel::RankWorld& world) {
  Rank rank(world);
  while (rank.follow(parallel::Unpacker(world.await(kCommandTag).bytes))) {
  }
}

void live_as_rank() {
  const bool may_lose_touch = parallel::own_role() == Role::OtherOfMpirun;
  const std::unique_ptr<parallel::RankWorld> world = parallel::join_world();
  {
    const parallel::Heartbeat heartbeat(*world, {1, may_lose_touch ? 1 : 0}, [](int /*driver*/) {
      write_log_line("error: ", "rank 0 has fallen silent");
      std::_Exit(EXIT_FAILURE);
    });
    follow_commands(*world);
  }
  world->finish();
}

}  // namespace chaski::engine
