#include <array>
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
    const std::array commands = {
        NamedCommand{"generate", "Complete prompts, as one batch", generate_command()},
        NamedCommand{"chat", "Hold a conversation in the terminal", chat_command()},
        NamedCommand{"embed", "Turn texts into vectors, or score them against a query",
                     embed_command()},
        NamedCommand{"serve", "Serve the OpenAI and Triton APIs, and a web page", serve_command()},
        NamedCommand{"bench", "Measure speed against the machine's limits", bench_command()},
        NamedCommand{"eval", "Measure MMLU, perplexity or divergence", eval_command()},
        NamedCommand{"convert", "Write a model as GPTQ, FP8 or GGUF", convert_command()},
        NamedCommand{"train", "Fine-tune a model, with LoRA or in full", train_command()},
        NamedCommand{"plan", "Estimate the cards, memory and speed of a job", plan_command()},
        NamedCommand{"tokenize", "Print the token ids of a text", tokenize_command()},
        NamedCommand{"inspect", "Describe a model, or this machine", inspect_command()}};
    return run_command(commands, argc, argv);
  } catch (const chaski::Error& error) {
    chaski::write_log_line("error: ", error.what());
  } catch (const std::bad_alloc&) {
    chaski::write_log_line("error: ", "out of memory; lower --gpu-memory-utilization");
  } catch (const std::exception& error) {
    chaski::write_log_line("internal error: ", error.what());
  }
  return 1;
}
