#include "engine/executor/rank_pool.h"

#include <cstdio>
#include <cstdlib>

#include <unistd.h>

#include "base/log.h"
#include "engine/executor/commands.h"
#include "engine/executor/rank.h"

namespace chaski::engine {
namespace {

using parallel::Role;

constexpr std::chrono::seconds kTimeToEnd(10);

std::mutex starting;
std::atomic<RankPool*> the_pool = nullptr;
std::atomic<bool> is_loss_fatal = false;

bool is_under_mpirun() {
  return parallel::own_role() == Role::FirstOfMpirun;
}

/// The kernel or mpirun ends the ranks that are left.
[[noreturn]] void abandon_ranks() {
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

void abandon_ranks_soon(std::string cause) {
  std::thread([cause = std::move(cause)] {
    std::this_thread::sleep_for(kTimeToEnd);
    write_log_line("error: ", cause);
    abandon_ranks();
  }).detach();
}

}  // namespace

RankPool::RankPool(std::unique_ptr<parallel::World> world) : world_(std::move(world)) {
  pump_.emplace(*world_, [this](const std::string& fault) { lose(fault); });
  // Ranks that the driver started end with it. Those of mpirun have to notice, and among them it
  // hears itself as rank 0.
  const int told = is_under_mpirun() ? world_->size() : 0;
  heartbeat_.emplace(*pump_, parallel::Heartbeat::Peers{told, world_->size()}, [this](int rank) {
    lose(fmt::format("rank {} has died, or has not been heard from for {} s", rank,
                     parallel::Heartbeat::kPatienceSeconds));
  });
}

void RankPool::start_own_rank(parallel::RankWorld& world) {
  own_rank_ = std::thread([this, &world] {
    try {
      follow_commands(world);
    } catch (const std::exception& error) {
      lose(error.what());
    }
  });
}

RankPool& RankPool::establish(std::unique_ptr<parallel::World> world) {
  the_pool = new RankPool(std::move(world));
  // A fork of this process inherits the handler, but not the ranks.
  static const pid_t owner = getpid();
  std::atexit([] {
    if (getpid() == owner) current()->end();
  });
  return *the_pool;
}

RankPool& RankPool::with_ranks(int count) {
  join();
  const std::lock_guard lock(starting);
  RankPool& pool = current() != nullptr ? *current() : establish(parallel::start_world(count));
  if (pool.world_->size() != count) {
    fail("{} {} ranks, but --tensor-parallel-size times --data-parallel-size is {}",
         is_under_mpirun() ? "mpirun started" : "this process already has", pool.world_->size(),
         count);
  }
  return pool;
}

void RankPool::join() {
  const std::lock_guard lock(starting);
  if (current() != nullptr || parallel::own_role() == Role::Alone) return;
  if (!is_under_mpirun()) fail("under mpirun, only rank 0 makes engines, and the rest run chaski");
  std::unique_ptr<parallel::RankWorld> world = parallel::join_world();
  parallel::RankWorld& as_rank = *world;
  establish(std::move(world)).start_own_rank(as_rank);
}

RankPool* RankPool::current() {
  return the_pool;
}

void RankPool::make_loss_fatal() {
  is_loss_fatal = true;
}

int RankPool::new_tag() {
  return kFirstReplyTag + runners_++ % (parallel::World::kMaxTags - kFirstReplyTag);
}

void RankPool::command(int first_rank, int ranks, const parallel::Bytes& bytes) {
  const std::lock_guard lock(order_mutex_);
  if (const std::string cause = loss(); !cause.empty()) throw DeviceError(cause);
  for (int rank = first_rank; rank < first_rank + ranks; ++rank)
    pump_->send(rank, kCommandTag, bytes);
}

parallel::Message RankPool::await(int tag) {
  return pump_->await(tag, [this] {
    if (const std::string cause = loss(); !cause.empty()) throw DeviceError(cause);
  });
}

void RankPool::lose(const std::string& cause) {
  const std::lock_guard lock(loss_mutex_);
  if (!loss_.empty()) return;
  loss_ = cause;
  if (is_loss_fatal) abandon_ranks_soon(cause);
}

std::string RankPool::loss() const {
  const std::lock_guard lock(loss_mutex_);
  return loss_;
}

void RankPool::expect_termination() {
  if (is_under_mpirun()) lose("mpirun is ending the ranks, because one has died or on a signal");
}

void RankPool::end() {
  if (!loss().empty()) abandon_ranks();
  command(0, world_->size(), parallel::pack(Command::Quit, 0));
  // Finishing waits for every rank, and one may have died unnoticed.
  make_loss_fatal();
  lose("a rank did not end with the process");
  heartbeat_.reset();
  pump_.reset();
  if (own_rank_.joinable()) own_rank_.join();
  world_->finish();
}

}  // namespace chaski::engine
