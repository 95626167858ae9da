#include "parallel/local/local_world.h"

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/system/environment.h"
#include "parallel/local/channel.h"
#include "parallel/local/shared_group.h"

namespace chaski::parallel {
namespace {

/// It holds the rank, the number of ranks, and the driver's process id.
constexpr const char* kRankVariable = "CHASKI_LOCAL_RANK";

constexpr int kSocketNumber = 3;
constexpr int kMemoryNumber = 4;
constexpr int kFirstFreeNumber = 5;

constexpr int kJoinedTag = -1;
constexpr int kFinishedTag = -2;

/// Moves it clear of the numbers that a rank's descriptors are given.
Descriptor renumbered(const Descriptor& descriptor) {
  Descriptor moved(fcntl(descriptor.number(), F_DUPFD_CLOEXEC, kFirstFreeNumber));
  if (moved.number() < 0) fail("cannot start the ranks: {}; raise ulimit -n", last_system_error());
  return moved;
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot start the ranks: {}; raise ulimit -n", last_system_error());
  const Descriptor first(ends[0]);
  const Descriptor second(ends[1]);
  return {renumbered(first), renumbered(second)};
}

std::vector<char*> as_c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

pid_t spawn(std::vector<std::string> arguments, std::vector<std::string> variables,
            const Descriptor& socket, const Descriptor& memory) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, socket.number(), kSocketNumber);
  posix_spawn_file_actions_adddup2(&files, memory.number(), kMemoryNumber);
  // A rank must not keep the server's port open, nor any file of a program that links chaski.
  posix_spawn_file_actions_addclosefrom_np(&files, kFirstFreeNumber);

  // In a process group of its own, a rank leaves Ctrl-C to the driver. A write to the terminal from
  // there, or to a closed log, must not stop it.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTTOU);
  sigaddset(&blocked, SIGPIPE);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0].c_str(), &files, &attributes,
                                as_c_strings(arguments).data(), as_c_strings(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail("cannot run {}: {}", arguments[0], std::strerror(error));
  return child;
}

/// Waits for the child to end, and says how it did. A program that links chaski may have reaped it.
std::string reap(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return "";
  }
  return WIFSIGNALED(status) ? fmt::format(" of signal {}", WTERMSIG(status))
                             : fmt::format(" with status {}", WEXITSTATUS(status));
}

class Driver final : public World {
 public:
  explicit Driver(int ranks) : memory_(renumbered(create_group_memory(ranks))), size_(ranks) {}
  ~Driver() override { end_ranks(); }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  void start(const std::filesystem::path& program, std::vector<std::string> variables) {
    std::vector<Descriptor> their_ends;
    for (int rank = 0; rank < size_; ++rank) {
      auto [ours, theirs] = socket_pair();
      channels_.emplace_back(std::move(ours));
      their_ends.push_back(std::move(theirs));
    }
    variables_ = std::move(variables);
    for (char** variable = environ; *variable != nullptr; ++variable)
      variables_.emplace_back(*variable);
    for (int rank = 0; rank < size_; ++rank)
      parents_.emplace_back(&Driver::be_parent, this, program, rank, std::move(their_ends[rank]));
    for (int rank = 0; rank < size_; ++rank) inbox_.await(kJoinedTag);
  }

  int size() const override { return size_; }
  void send(int to, int tag, Bytes bytes) override { channels_[to].write(tag, bytes); }
  std::optional<Message> receive(int tag) override { return inbox_.take(tag); }
  void finish() override { parents_.clear(); }

 private:
  /// Starts a rank, and reads its messages until it ends. The kernel kills a rank when the thread
  /// that started it ends, so this is not left to the caller's thread.
  void be_parent(const std::filesystem::path& program, int rank, Descriptor their_end) {
    pid_t child = 0;
    try {
      std::vector<std::string> variables = variables_;
      variables.push_back(fmt::format("{}={} {} {}", kRankVariable, rank, size_, getpid()));
      // The arguments are only for lists of processes.
      child =
          spawn({program, "rank", std::to_string(rank)}, std::move(variables), their_end, memory_);
      their_end = Descriptor();
      bool has_finished = false;
      while (auto message = channels_[rank].read()) {
        has_finished = message->first == kFinishedTag;
        inbox_.put(message->first, {rank, std::move(message->second)});
      }
      const std::string how = reap(std::exchange(child, 0));
      if (has_finished) return;
      inbox_.fail(fmt::format("rank {} has died{}", rank, how));
    } catch (const std::exception& error) {
      inbox_.fail(fmt::format("rank {}: {}", rank, error.what()));
    }
    // The others may be waiting for that one, for ever.
    end_ranks();
    if (child != 0) reap(child);
  }

  void end_ranks() {
    for (Channel& channel : channels_) channel.shut_down();
  }

  const Descriptor memory_;
  const int size_;
  std::vector<std::string> variables_;
  std::deque<Channel> channels_;
  Inbox inbox_;
  std::vector<std::jthread> parents_;
};

class LocalRank final : public RankWorld {
 public:
  LocalRank(int rank, int size) : rank_(rank), size_(size), reader_([this] { read_messages(); }) {
    driver_.write(kJoinedTag, {});
  }
  ~LocalRank() override {
    is_leaving_ = true;
    driver_.shut_down();
  }
  LocalRank(const LocalRank&) = delete;
  LocalRank& operator=(const LocalRank&) = delete;

  int size() const override { return size_; }
  void send(int /*to*/, int tag, Bytes bytes) override { driver_.write(tag, bytes); }
  std::optional<Message> receive(int tag) override { return inbox_.take(tag); }
  Message await(int tag) override { return inbox_.await(tag); }
  void finish() override { driver_.write(kFinishedTag, {}); }

  std::unique_ptr<Group> group_of(int first, int count) override {
    return open_shared_group(memory_, size_, first, count, rank_);
  }
  std::unique_ptr<Group> group_of_host() override { return group_of(0, size_); }

 private:
  void read_messages() {
    while (auto message = driver_.read())
      inbox_.put(message->first, {kDriver, std::move(message->second)});
    // The driver has given up, and says why. The main thread may be stuck in a collective.
    if (!is_leaving_) std::_Exit(EXIT_FAILURE);
  }

  const int rank_, size_;
  const Descriptor memory_{kMemoryNumber};
  Channel driver_{Descriptor(kSocketNumber)};
  Inbox inbox_;
  std::atomic<bool> is_leaving_ = false;
  std::jthread reader_;
};

}  // namespace

std::unique_ptr<World> start_local_world(const std::filesystem::path& program, int ranks,
                                         std::vector<std::string> variables) {
  auto driver = std::make_unique<Driver>(ranks);
  driver->start(program, std::move(variables));
  return driver;
}

bool is_local_rank() {
  return environment(kRankVariable).has_value();
}

std::unique_ptr<RankWorld> join_local_world() {
  int rank = 0;
  int size = 0;
  pid_t driver = 0;
  // The socket would not tell of the driver's death if a fork of the driver had a copy of it.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::istringstream(environment(kRankVariable).value_or("")) >> rank >> size >> driver;
  if (driver != getppid())
    fail("the process that started this rank has ended, or {} is set by mistake", kRankVariable);
  return std::make_unique<LocalRank>(rank, size);
}

}  // namespace chaski::parallel
