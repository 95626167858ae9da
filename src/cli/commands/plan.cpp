#include <algorithm>

#include "base/error.h"
#include "base/system/files.h"
#include "chaski/version.h"
#include "cli/commands/commands.h"
#include "cli/input_files.h"
#include "cli/output.h"
#include "plan/page.h"
#include "plan/serving.h"
#include "plan/training/llama_factory.h"

namespace chaski::cli {
namespace {

constexpr std::size_t kMaxPlans = 2000;

void declare_serving(Flags& flags, plan::ServingOptions& options, EngineOptions& engine) {
  flags.heading("For serve");
  flags.value("--quantization", engine.quantization,
              "Such as fp8, w8a16, w4a16 or Q4_K_M; default: the config's");
  flags.value("--kv-cache-dtype", engine.kv_cache_dtype, "int8, fp8, or auto to follow --dtype");
  flags.length("-c,--max-model-len", engine.max_model_len,
               "Default: the two lengths, or else the model's");
  flags.value("--input-len", options.input_len, "Tokens in a typical prompt; default: 1024");
  flags.value("--output-len", options.output_len, "Tokens in a typical reply; default: 256");
  flags.value("--tensor-parallel-size,--tp", options.tensor_parallel_size,
              "Default: the least that will do");
  flags.value("--data-parallel-size,--dp", options.data_parallel_size, "So many replicas");
  flags.value("--request-rate", options.request_rate,
              "Find the replicas for so many requests a second");
  flags.value("--max-ttft-ms", options.limits.ttft_ms, "A limit on the time to the first token");
  flags.value("--max-tpot-ms", options.limits.tpot_ms, "A limit on the time for each later one");
  flags.value("--max-num-seqs", engine.max_num_seqs, "Maximum sequences that run at once");
  flags.length("--max-num-batched-tokens", engine.max_num_batched_tokens,
               "Maximum tokens in one step");
  flags.value("--block-size", engine.block_size, "Tokens in a block of the KV cache");
  flags.value("--gpu-memory-utilization", engine.gpu_memory_utilization,
              "The share of the memory to use");
  flags.value("-t,--threads", engine.threads, "For --device local");
  flags.words("--efficiency", options.efficiency, "NAME=VALUE, in place of the built-in one");
}

void declare_training(Flags& flags, plan::TrainingOptions& options) {
  flags.heading("For train");
  flags.value("--method", options.method,
              "lora, or full (also sft) to train all weights; default: lora");
  flags.value("--cutoff-len", options.cutoff_len, "Tokens in a sample; default: 2048");
  flags.value("--batch-size,--per-device-train-batch-size", options.batch_size,
              "Samples on a card; default: 1");
  flags.value("--lora-rank", options.lora_rank, "Default: 8");
  flags.words("--lora-target", options.lora_target, "Such as q_proj,v_proj; default: all");
  flags.value("--quantization-bit", options.quantization_bit,
              "4 or 8 for QLoRA, with bitsandbytes");
  flags.value("--zero-stage", options.zero_stage, "0 to 3; default: the lowest that fits");
  flags.value("--recompute", options.recompute, "layers, or none; default: layers");
  flags.value("--offload", options.offload, "To the host: none, optimizer or all");
  flags.value("--cards-per-node", options.cards_per_node, "Default: 8");
}

class Plan final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("job", job_, "serve, train, or devices to list them");
    flags.positional("yaml", recipe_, "For train: a LLaMA-Factory file, which flags override");
    flags.words("-m,--model", models_,
                "Built-in shapes, folders, GGUF files or hub names, with commas");
    flags.words("--device", devices_,
                "Names, JSON files, all, or local to measure this machine; default: local");
    flags.value("--dtype", engine_.dtype, "auto, float16, bfloat16 or float32");
    flags.value("--hf-overrides", engine_.hf_overrides,
                "A JSON object of keys that replace those of the model's config");
    flags.value("--revision", engine_.revision, "The hub's branch, tag or commit");
    flags.toggle("--offline", engine_.offline, "Use only what is already downloaded");
    flags.value("--load-format", engine_.load_format,
                "Goes into the command; a plan reads no weights");
    flags.value("--format", format_, "text, json, csv or markdown");
    flags.toggle("--json", json_, "The same as --format json");
    flags.value("--report", report_, "Also write an HTML file with plots");
    declare_serving(flags, serving_, engine_);
    declare_training(flags, training_);
    flags.note_given(given_);
  }

  void run() override {
    if (json_) format_ = "json";
    check_choice("--format", format_, {"text", "json", "csv", "markdown"});
    if (job_ != "serve" && job_ != "train" && job_ != "devices")
      fail("say what to plan: chaski plan serve, or chaski plan train");
    for (const auto& [flag, heading, value] : given_) {
      if (heading.starts_with("For ") && heading != "For " + job_)
        fail("{} is not for chaski plan {}", flag, job_);
    }
    if (!recipe_.empty() && job_ != "train")
      fail("{} is not expected; name a model with -m", recipe_);
    if (job_ == "devices") return list_devices();
    check_outputs({{"--report", report_}}, plan_inputs(recipe_, models_, devices_, engine_));
    if (!recipe_.empty()) {
      const std::string named = read_llama_factory(recipe_, training_);
      if (models_.empty() && !named.empty()) models_ = {named};
    }
    const std::vector<plan::Answer> answers = answer_all();
    if (!report_.empty()) write_file(report_, page_of(answers, inputs()));
    print(printed(answers, format_));
  }

 private:
  /// What was asked, without the flags that only shape the output.
  report::Facts inputs() const {
    report::Facts facts;
    for (const auto& [flag, heading, value] : given_) {
      if (flag != "--report" && flag != "--format" && flag != "--json")
        facts.emplace_back(flag, value);
    }
    facts.emplace_back("chaski", kVersion);
    return facts;
  }

  void list_devices() const {
    if (format_ == "json" || !report_.empty() || !models_.empty())
      fail("chaski plan devices takes --device, and --format text, csv or markdown");
    const report::Table table =
        table_of(plan::find_devices(devices_.empty() ? std::vector<std::string>{"all"} : devices_));
    print(format_ == "text" ? table.text() : format_ == "csv" ? table.csv() : table.markdown());
  }

  std::vector<plan::Answer> answer_all() const {
    if (models_.empty())
      fail("name a model with -m: a built-in shape, a folder, a GGUF file or a hub name");
    const std::vector<plan::Device> devices =
        plan::find_devices(devices_.empty() ? std::vector<std::string>{"local"} : devices_);
    if (models_.size() * devices.size() > kMaxPlans)
      fail("compare at most {} pairs of a model and a device", kMaxPlans);
    std::vector<plan::Answer> answers;
    for (const std::string& name : models_) {
      EngineOptions engine = engine_;
      engine.model = name;
      const model::Model model = model::open_shape(engine);
      if (model.path.empty()) engine.load_format = "dummy";
      for (const plan::Device& device : devices) {
        try {
          answers.push_back(
              job_ == "train" ? plan_training(name, model, device, training_)
                              : answer_for(plan_serving(model, device, engine, serving_), device));
        } catch (const plan::DoesNotFit& reason) {
          answers.push_back({name, device.name, reason.what()});
        }
      }
    }
    if (std::ranges::count(answers, "", &plan::Answer::problem) == 0)
      fail("{} on {}: {}", answers[0].model, answers[0].device, answers[0].problem);
    return answers;
  }

  std::string job_, recipe_, report_;
  std::vector<std::string> models_, devices_;
  std::string format_ = "text";
  bool json_ = false;
  EngineOptions engine_;
  plan::ServingOptions serving_;
  plan::TrainingOptions training_;
  std::vector<GivenFlag> given_;
};

}  // namespace

std::unique_ptr<Command> plan_command() {
  return std::make_unique<Plan>();
}

}  // namespace chaski::cli
