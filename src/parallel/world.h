#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "parallel/group.h"

namespace chaski::parallel {

using Bytes = std::vector<std::byte>;

struct Message {
  int sender;
  Bytes bytes;
};

/// Messages with one sender and one tag arrive in order. Neither call waits for the other side to
/// ask for them.
class Mail {
 public:
  virtual ~Mail() = default;

  virtual void send(int to, int tag, Bytes bytes) = 0;
  virtual std::optional<Message> receive(int tag) = 0;
};

/// The ranks of a job and their driver, the process that gives them commands. Any thread may use
/// it. A fault is a DeviceError.
class World : public Mail {
 public:
  /// The driver's address for the ranks. Under mpirun, the driver is that rank too.
  static constexpr int kDriver = 0;
  static constexpr int kMaxTags = 1 << 15;

  virtual int size() const = 0;

  /// Every process calls it last. If one ends without it, the ranks are ended.
  virtual void finish() = 0;
};

/// How long to sleep before looking for a message again. MPI's own waits would keep a core busy.
inline std::chrono::duration<double> backoff_after(double seconds_waited) {
  // A nap of this share of the wait so far makes a message that much later.
  constexpr double kShare = 1.0 / 16;
  constexpr double kMinSeconds = 20e-6;
  constexpr double kMaxSeconds = 5e-3;
  return std::chrono::duration<double>(
      std::clamp(seconds_waited * kShare, kMinSeconds, kMaxSeconds));
}

/// The world of a process that is a rank.
class RankWorld : public World {
 public:
  virtual Message await(int tag) = 0;

  /// Each of these ranks calls it.
  virtual std::unique_ptr<Group> group_of(int first, int count) = 0;
  /// The ranks on this one's host. Every rank calls it.
  virtual std::unique_ptr<Group> group_of_host() = 0;
};

/// `chaski_join_mpirun`, which is all that libchaski_mpi.so offers.
using JoinMpirun = RankWorld* (*)();

/// What this process was started as.
enum class Role { Alone, FirstOfMpirun, OtherOfMpirun, StartedByDriver };
Role own_role();

/// The program that ranks run. Unless this is called, it is the `chaski` beside the modules.
void set_rank_program(std::filesystem::path program);

/// For a process that is alone: starts ranks on this host.
std::unique_ptr<World> start_world(int ranks);
/// For any other.
std::unique_ptr<RankWorld> join_world();

}  // namespace chaski::parallel
