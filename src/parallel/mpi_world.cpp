#include <array>
#include <csignal>
#include <cstdlib>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <string>

#include <fcntl.h>
#include <mpi.h>
#include <pwd.h>
#include <unistd.h>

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

/// The user's own settings win.
void advise(const std::string& name, const char* value) {
  setenv(("OMPI_MCA_" + name).c_str(), value, 0);
}

/// Open MPI's daemon would read the standard input that it inherits, and 4.1 crashes on the setting
/// that forbids it.
class HiddenInput {
 public:
  HiddenInput() {
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    close(nothing);
  }
  ~HiddenInput() {
    dup2(input_, STDIN_FILENO);
    close(input_);
  }
  HiddenInput(const HiddenInput&) = delete;
  HiddenInput& operator=(const HiddenInput&) = delete;

 private:
  int input_ = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
};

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

class MpiWorld final : public World {
 public:
  MpiWorld(const char* program, int ranks) : size_(ranks) {
    std::signal(SIGPIPE, SIG_IGN);       // MPI writes to the sockets of ranks that have died.
    advise("mpi_yield_when_idle", "1");  // Ranks may outnumber the cores.
    // PMIx crashes if it finds no home, as under a service's or a container's own user.
    if (getpwuid(geteuid()) == nullptr) setenv("HOME", "/", 0);
    if (program != nullptr) advise_one_host();
    const HiddenInput hidden;
    int threading = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading));
    if (threading < MPI_THREAD_MULTIPLE) throw Error("this Open MPI was built without threads");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (program != nullptr) {
      start(program);
    } else {
      MPI_Comm_size(MPI_COMM_WORLD, &size_);
      MPI_Comm_get_parent(&link_);
      if (link_ == MPI_COMM_NULL) check(MPI_Comm_dup(MPI_COMM_WORLD, &link_));
    }
    MPI_Comm_set_errhandler(link_, MPI_ERRORS_RETURN);
  }

  int size() const override { return size_; }

  void send(int to, int tag, Bytes bytes) override {
    const int count = count_of(bytes.size());
    const std::lock_guard lock(mutex_);
    Transfer& transfer = sending_.emplace_back(Transfer{{to, std::move(bytes)}});
    check(MPI_Isend(transfer.letter.bytes.data(), count, MPI_BYTE, to, tag, link_,
                    &transfer.request));
    sending_.remove_if(is_done);
  }

  std::optional<Letter> receive(int tag) override {
    const std::lock_guard lock(mutex_);
    sending_.remove_if(is_done);
    // MPI looks at the network only after a probe has found nothing.
    if (!receiving_.contains(tag) && !start_receiving(tag) && !start_receiving(tag))
      return std::nullopt;
    if (!is_done(receiving_.at(tag))) return std::nullopt;
    return std::move(receiving_.extract(tag).mapped().letter);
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
    Letter letter;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool is_done(Transfer& transfer) {
    int done = 0;
    check(MPI_Test(&transfer.request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }

  static void advise_one_host() {
    advise("rmaps_base_oversubscribe", "1");
    advise("hwloc_base_binding_policy", "none");
    advise("pml", "ob1");
    advise("btl", "self,vader,tcp");
    advise("btl_tcp_if_include", "lo");
    advise("oob_tcp_if_include", "lo");
    // Open MPI would look for ssh, which one host does not need.
    advise("plm_rsh_agent", "");
    // Containers forbid reading another process's memory.
    advise("btl_vader_single_copy_mechanism", "none");
  }

  void start(const char* program) {
    std::string label = "rank";  // only for lists of processes
    std::array<char*, 2> arguments = {label.data(), nullptr};
    check(MPI_Comm_spawn(program, arguments.data(), size_, MPI_INFO_NULL, 0, MPI_COMM_SELF, &link_,
                         MPI_ERRCODES_IGNORE));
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
    check(MPI_Imrecv(transfer.letter.bytes.data(), count, MPI_BYTE, &message, &transfer.request));
    return true;
  }

  int size_;
  MPI_Comm link_ = MPI_COMM_NULL;  ///< between the front and the ranks
  std::mutex mutex_;
  std::list<Transfer> sending_;
  std::map<int, Transfer> receiving_;  ///< by tag
};

}  // namespace

extern "C" World* chaski_open_world(const char* program, int ranks) {
  return new MpiWorld(program, ranks);
}

}  // namespace chaski::parallel
