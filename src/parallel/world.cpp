#include "parallel/world.h"

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/system/environment.h"
#include "base/system/module.h"
#include "parallel/local/local_world.h"

namespace chaski::parallel {
namespace {

constexpr const char* kNcclInterfaceVariable = "NCCL_SOCKET_IFNAME";
constexpr const char* kNcclLoopback = "=lo";  // Without the sign, it is a prefix.

std::filesystem::path& rank_program() {
  static std::filesystem::path program = module_path("mpi").replace_filename("chaski");
  return program;
}

JoinMpirun find_mpi() {
  constexpr const char* kAdvice =
      "running under mpirun needs Open MPI (apt install openmpi-bin libopenmpi-dev)";
  if (!std::filesystem::exists(module_path("mpi"))) fail("{}, and a build made with it", kAdvice);
  try {
    return reinterpret_cast<JoinMpirun>(find_in_module("mpi", "chaski_join_mpirun"));
  } catch (const Error& error) {
    fail("{}: {}", kAdvice, error.what());
  }
}

/// NCCL starts up over sockets of its own, which would listen on the host's network. On one host
/// they are kept to loopback, unless the user has chosen.
bool is_nccl_network_chosen() {
  return environment(kNcclInterfaceVariable) || environment("NCCL_COMM_ID");
}

}  // namespace

Role own_role() {
  // Asked once, because starting MPI adds to the environment.
  static const Role role = [] {
    if (is_local_rank()) return Role::StartedByDriver;
    if (environment("OMPI_COMM_WORLD_SIZE").value_or("1") == "1") return Role::Alone;
    return environment("OMPI_COMM_WORLD_RANK") == "0" ? Role::FirstOfMpirun : Role::OtherOfMpirun;
  }();
  return role;
}

void set_rank_program(std::filesystem::path program) {
  rank_program() = std::move(program);
}

std::unique_ptr<World> start_world(int ranks) {
  std::vector<std::string> variables;
  if (!is_nccl_network_chosen())
    variables.push_back(fmt::format("{}={}", kNcclInterfaceVariable, kNcclLoopback));
  return start_local_world(rank_program(), ranks, std::move(variables));
}

std::unique_ptr<RankWorld> join_world() {
  if (own_role() == Role::StartedByDriver) return join_local_world();
  const bool is_one_host =
      environment("OMPI_COMM_WORLD_LOCAL_SIZE") == environment("OMPI_COMM_WORLD_SIZE");
  if (is_one_host && !is_nccl_network_chosen()) setenv(kNcclInterfaceVariable, kNcclLoopback, 1);
  return std::unique_ptr<RankWorld>(find_mpi()());
}

}  // namespace chaski::parallel
