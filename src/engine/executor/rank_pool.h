#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "parallel/heartbeat.h"
#include "parallel/message_pump.h"

namespace chaski::engine {

/// The ranks of this process, as their driver sees them. There is at most one pool, which lasts
/// until the process exits. Any thread may use it.
class RankPool {
 public:
  /// Starts that many ranks, unless mpirun or an earlier call has. It refuses another count.
  static RankPool& with_ranks(int count);
  /// For the first process of mpirun, which the others wait for whether or not it needs them.
  static void join();
  /// Null if there are no ranks.
  static RankPool* current();

  /// From then on, the loss of a rank ends the process if it has not soon ended by itself.
  static void make_loss_fatal();

  /// A tag for the replies to one runner.
  int new_tag();
  /// Ranks get the commands of all threads in one sequence.
  void command(int first_rank, int ranks, const parallel::Bytes& bytes);
  /// Throws the loss, if there is one.
  parallel::Message await(int tag);

  /// The ranks can no longer be relied on. Only the first cause is kept.
  void lose(const std::string& cause);
  /// Empty until then.
  std::string loss() const;
  /// For SIGTERM and SIGINT. Under mpirun the other ranks had the signal too.
  void expect_termination();

 private:
  explicit RankPool(std::unique_ptr<parallel::World> world);

  static RankPool& establish(std::unique_ptr<parallel::World> world);
  /// Under mpirun, the driver is rank 0 as well.
  void start_own_rank(parallel::RankWorld& world);
  void end();

  const std::unique_ptr<parallel::World> world_;
  std::optional<parallel::MessagePump> pump_;
  std::optional<parallel::Heartbeat> heartbeat_;
  std::thread own_rank_;  ///< under mpirun
  std::atomic<int> runners_ = 0;
  std::mutex order_mutex_;
  mutable std::mutex loss_mutex_;
  std::string loss_;
};

}  // namespace chaski::engine
