#include "train/train.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "cli/commands/commands.h"
#include "cli/output.h"

namespace chaski::cli {
namespace {

/// LLaMA-Factory's own defaults teach an adapter little, so a job without a YAML file has these.
constexpr auto kDefaultsWithoutYaml = std::to_array<const char*>(
    {"lr_scheduler_type=cosine", "warmup_ratio=0.1", "logging_steps=0.02"});

class Train final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.several("job", words_,
                  "A LLaMA-Factory YAML file, if any, and then key=value to override its keys");
    flags.value("-m,--model", model_,
                "A folder, a GGUF file or a hub name; the key model_name_or_path");
    flags.value("--data", data_,
                "A file of alpaca, sharegpt or OpenAI records, in place of the key dataset");
    flags.value("-o,--output", output_, "The key output_dir");
    flags.value("--tokenizer", tokenizer_, "Take the tokenizer from there instead");
    flags.toggle("--offline", offline_, "Use only what is already downloaded");
    flags.toggle("--print-examples", prints_examples_,
                 "Print the examples' ids and labels as JSON lines, and train nothing");
    flags.toggle("-q,--quiet", quiet_, "Print no notes or progress");
    flags.heading("Machine");
    flags.value("--device", device_, "auto or cpu");
    flags.value("--dtype", dtype_, "auto, or float32 to round nothing");
    flags.value("--isa", isa_, "A kernel path that chaski inspect lists");
    flags.value("-t,--threads", threads_, "Of each rank; default: the cores that may be used");
    flags.value("--data-parallel-size,--dp", ranks_,
                "Processes that share each batch; default: 1, or those of mpirun");
  }

  void run() override {
    set_quiet(quiet_);
    if (device_ == "cuda") fail("--device cuda is not supported for training; use --device cpu");
    check_choice("--device", device_, {"auto", "cpu"});
    check_choice("--dtype", dtype_, {"auto", "float32"});
    check_flag("--threads", threads_, 1, ThreadPool::kMaxThreads);
    check_flag("--data-parallel-size", ranks_, 1, 256);
    train::Job job = read_job(recipe(), data_);
    job.model.tokenizer = tokenizer_;
    job.model.offline = offline_;
    job.rounds = dtype_ == "auto";
    job.isa = isa_;
    job.threads = threads_;
    job.ranks = ranks_.value_or(train::ranks_of_mpirun());
    if (prints_examples_)
      return train::for_each_example_line(job, [](const std::string& line) { print(line + "\n"); });
    if (job.output.output_dir.empty())
      fail("name a folder with -o, or with output_dir: in a YAML file");
    if (device_ == "auto") log_note("training runs on the CPU, even if there is a card");
    train::train(job);
    print(job.output.output_dir + "\n");
  }

 private:
  train::Recipe recipe() const {
    const bool has_yaml = !words_.empty() && (words_[0].find('=') == std::string::npos ||
                                              std::filesystem::exists(words_[0]));
    train::Recipe own = has_yaml ? train::Recipe(words_[0]) : train::Recipe();
    for (const char* setting :
         std::span(kDefaultsWithoutYaml).first(has_yaml ? 0 : kDefaultsWithoutYaml.size()))
      own.override_with(setting);
    for (const std::string& setting : std::span(words_).subspan(has_yaml ? 1 : 0))
      own.override_with(setting);
    if (!has_yaml && !own.find<double>("learning_rate"))
      own.set("learning_rate", own.find<std::string>("finetuning_type") == "full" ? "2e-5" : "2e-4",
              "the default");
    if (!model_.empty()) own.set("model_name_or_path", model_, "--model");
    if (!output_.empty()) own.set("output_dir", output_, "--output");
    return own;
  }

  std::vector<std::string> words_;
  std::string model_, data_, output_, tokenizer_;
  std::string device_ = "auto", dtype_ = "auto", isa_ = "auto";
  std::optional<int> threads_, ranks_;
  bool offline_ = false, prints_examples_ = false, quiet_ = false;
};

}  // namespace

std::unique_ptr<Command> train_command() {
  return std::make_unique<Train>();
}

}  // namespace chaski::cli
