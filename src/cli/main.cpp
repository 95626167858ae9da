#include <filesystem>
#include <new>

#include "base/log.h"
#include "chaski/error.h"
#include "cli/commands/commands.h"
#include "engine/executor/rank.h"
#include "engine/executor/rank_pool.h"
#include "train/train.h"

int main(int argc, char** argv) {
  using namespace chaski::cli;
  using chaski::parallel::Role;
  try {
    chaski::engine::set_rank_task(chaski::train::run_as_rank);
    const Role role = chaski::parallel::own_role();
    if (role == Role::StartedByDriver || role == Role::OtherOfMpirun) {
      chaski::engine::live_as_rank();
      return 0;
    }
    // The program may have been renamed.
    std::error_code no_proc;
    chaski::parallel::set_rank_program(std::filesystem::read_symlink("/proc/self/exe", no_proc));
    chaski::engine::RankPool::make_loss_fatal();
    chaski::engine::RankPool::join();
    return dispatch(all_commands(), {argv + 1, argv + argc});
  } catch (const chaski::Error& error) {
    chaski::write_log_line("error: ", error.what());
  } catch (const std::bad_alloc&) {
    chaski::write_log_line("error: ", "out of memory; lower --gpu-memory-utilization");
  } catch (const std::exception& error) {
    chaski::write_log_line("internal error: ", error.what());
  }
  return 1;
}
