#include <array>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include <mpi.h>

#include "base/stopwatch.h"
#include "chaski/error.h"
#include "parallel/world.h"

namespace chaski::parallel {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw DeviceError(std::string("MPI failed: ") + text.data());
}

int count_of(std::size_t bytes) {
  if (bytes > std::numeric_limits<int>::max())
    throw Error("a message between ranks is over 2 GiB; lower --max-num-batched-tokens");
  return static_cast<int>(bytes);
}

class MpiGroup final : public Group {
 public:
  explicit MpiGroup(MPI_Comm ranks) : ranks_(ranks) {
    MPI_Comm_rank(ranks, &rank_);
    MPI_Comm_size(ranks, &size_);
  }
  ~MpiGroup() override { MPI_Comm_free(&ranks_); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_gather(std::span<const std::byte> own, std::byte* all) override {
    const int count = count_of(own.size());
    check(MPI_Allgather(own.data(), count, MPI_BYTE, all, count, MPI_BYTE, ranks_));
  }

  void all_to_all(std::span<const std::byte> parts, std::byte* received) override {
    const int count = count_of(parts.size() / size_);
    check(MPI_Alltoall(parts.data(), count, MPI_BYTE, received, count, MPI_BYTE, ranks_));
  }

 private:
  MPI_Comm ranks_;
  int rank_ = 0, size_ = 0;
};

class MpiWorld final : public RankWorld {
 public:
  MpiWorld() {
    std::signal(SIGPIPE, SIG_IGN);  // MPI writes to the sockets of ranks that have died.
    setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);  // Ranks may outnumber the cores.
    int threading = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading));
    if (threading < MPI_THREAD_MULTIPLE) throw Error("this Open MPI was built without threads");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    check(MPI_Comm_dup(MPI_COMM_WORLD, &link_));
  }

  int size() const override { return size_; }

  void send(int to, int tag, Bytes bytes) override {
    const int count = count_of(bytes.size());
    const std::lock_guard lock(mutex_);
    Transfer& transfer = sending_.emplace_back(Transfer{{to, std::move(bytes)}});
    check(MPI_Isend(transfer.message.bytes.data(), count, MPI_BYTE, to, tag, link_,
                    &transfer.request));
    sending_.remove_if(is_done);
  }

  std::optional<Message> receive(int tag) override {
    const std::lock_guard lock(mutex_);
    sending_.remove_if(is_done);
    // MPI looks at the network only after a probe has found nothing.
    if (!receiving_.contains(tag) && !start_receiving(tag) && !start_receiving(tag))
      return std::nullopt;
    if (!is_done(receiving_.at(tag))) return std::nullopt;
    return std::move(receiving_.extract(tag).mapped().message);
  }

  Message await(int tag) override {
    const Stopwatch waited;
    while (true) {
      if (std::optional<Message> message = receive(tag)) return std::move(*message);
      std::this_thread::sleep_for(backoff_after(waited.seconds()));
    }
  }

  std::unique_ptr<Group> group_of(int first, int count) override {
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group some = MPI_GROUP_NULL;
    MPI_Comm ranks = MPI_COMM_NULL;
    int range[1][3] = {{first, first + count - 1, 1}};
    check(MPI_Comm_group(MPI_COMM_WORLD, &all));
    check(MPI_Group_range_incl(all, 1, range, &some));
    check(MPI_Comm_create_group(MPI_COMM_WORLD, some, first, &ranks));
    MPI_Group_free(&some);
    MPI_Group_free(&all);
    return std::make_unique<MpiGroup>(ranks);
  }

  std::unique_ptr<Group> group_of_host() override {
    MPI_Comm ranks = MPI_COMM_NULL;
    check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &ranks));
    return std::make_unique<MpiGroup>(ranks);
  }

  void finish() override {
    MPI_Comm_disconnect(&link_);
    MPI_Finalize();
  }

 private:
  struct Transfer {
    Message message;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool is_done(Transfer& transfer) {
    int done = 0;
    check(MPI_Test(&transfer.request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }

  bool start_receiving(int tag) {
    int found = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status{};
    check(MPI_Improbe(MPI_ANY_SOURCE, tag, link_, &found, &message, &status));
    if (found == 0) return false;
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    Transfer& transfer = receiving_[tag] = {{status.MPI_SOURCE, Bytes(count)}};
    check(MPI_Imrecv(transfer.message.bytes.data(), count, MPI_BYTE, &message, &transfer.request));
    return true;
  }

  int size_ = 0;
  MPI_Comm link_ = MPI_COMM_NULL;  ///< between the driver and the ranks
  std::mutex mutex_;
  std::list<Transfer> sending_;
  std::map<int, Transfer> receiving_;  ///< by tag
};

}  // namespace

extern "C" RankWorld* chaski_join_mpirun() {
  return new MpiWorld();
}

}  // namespace chaski::parallel
