#include "train/job/job.h"

#include "base/error.h"
#include "base/log.h"
#include "model/lora/stored_adapter.h"
#include "train/job/other_keys.h"

namespace chaski::train {
namespace {

constexpr int kMaxCount = 1 << 30;
constexpr int kMaxBatch = 1 << 15;
constexpr int kMaxCutoff = 1 << 20;

void read_quantization(const Recipe& recipe, Job& job) {
  recipe.choice("quantization_method", {"bnb", "bitsandbytes", "hqq", "eetq"});
  recipe.choice("quantization_type", {"nf4", "fp4"});
  if (!recipe.find<int>("quantization_bit")) return;
  if (job.is_full) fail("quantization_bit is for finetuning_type: lora");
  job.model.quantization = recipe.choice("quantization_bit", {"4", "8"}) == "4" ? "w4a16" : "w8a16";
}

LoraOptions read_lora(const Recipe& recipe) {
  LoraOptions lora{.rank = recipe.within("lora_rank", 8, 1, model::kMaxLoraRank),
                   .dropout = recipe.within("lora_dropout", 0.0, 0.0, 0.99),
                   .uses_rslora = recipe.get("use_rslora", false)};
  lora.alpha = recipe.within("lora_alpha", 2.0 * lora.rank, 1e-6, 1e6);
  lora.targets = recipe.words("lora_target");
  if (lora.targets.empty()) lora.targets = {"all"};
  return lora;
}

DataOptions read_data(const Recipe& recipe, const std::string& file) {
  DataOptions data{.is_pretraining = recipe.choice("stage", {"sft", "pt"}) == "pt",
                   .file = file,
                   .dataset = recipe.words("dataset"),
                   .eval_dataset = recipe.words("eval_dataset"),
                   .dataset_dir = recipe.get<std::string>("dataset_dir", "data"),
                   .val_size = recipe.within<double>("val_size", 0, 0, kMaxCount),
                   .template_name = recipe.get<std::string>("template", ""),
                   .default_system = recipe.find<std::string>("default_system"),
                   .enable_thinking = recipe.get("enable_thinking", true),
                   .cutoff_len = recipe.within("cutoff_len", 2048, 2, kMaxCutoff),
                   .train_on_prompt = recipe.get("train_on_prompt", false),
                   .mask_history = recipe.get("mask_history", false)};
  data.packing = recipe.get("packing", data.is_pretraining);
  data.packing |= recipe.get("neat_packing", false);
  if (const int most = recipe.within("max_samples", 0, 1, kMaxCount); most > 0)
    data.max_samples = most;
  if (data.dataset.empty() && file.empty())
    fail("name the data with --data FILE, or with dataset: in a YAML file");
  if (data.val_size > 0 && !data.eval_dataset.empty())
    fail("give val_size or eval_dataset, not both");
  if (data.train_on_prompt && data.mask_history)
    fail("give train_on_prompt or mask_history, not both");
  return data;
}

/// Reads the likes of `save_strategy` and `save_steps`.
Interval read_interval(const Recipe& recipe, const std::string& action,
                       const std::string& usual_strategy, double usual_steps) {
  const std::string key = action + "_strategy";
  const std::string strategy =
      recipe.find<std::string>(key) ? recipe.choice(key, {"steps", "epoch", "no"}) : usual_strategy;
  const double steps = recipe.within<double>(action + "_steps", usual_steps, 0, kMaxCount);
  return {strategy == "steps" ? steps : 0, strategy == "epoch"};
}

ScheduleOptions read_schedule(const Recipe& recipe) {
  ScheduleOptions schedule{
      .learning_rate = recipe.within("learning_rate", 5e-5, 0.0, 1e3),
      .lr_scheduler_type = recipe.choice("lr_scheduler_type",
                                         {"linear", "cosine", "constant", "constant_with_warmup"}),
      .warmup = recipe.within("warmup_ratio", 0.0, 0.0, 1 - 1e-9),
      .num_train_epochs = recipe.within("num_train_epochs", 3.0, 1e-9, 1e6),
      .max_steps = recipe.within("max_steps", -1, -1, kMaxCount),
      .batch_size = recipe.within("per_device_train_batch_size", 8, 1, kMaxBatch),
      .accumulation = recipe.within("gradient_accumulation_steps", 1, 1, kMaxBatch),
      .eval_batch_size = recipe.within("per_device_eval_batch_size", 8, 1, kMaxBatch),
      .shuffles = !recipe.get("disable_shuffling", false),
      .logging = read_interval(recipe, "logging", "steps", 500),
      .saving = read_interval(recipe, "save", "steps", 500),
      .logs_first_step = recipe.get("logging_first_step", false),
      .evaluates_on_start = recipe.get("eval_on_start", false)};
  schedule.evaluation = read_interval(recipe, "eval", "no", recipe.get("logging_steps", 500.0));
  if (const auto steps = recipe.within<double>("warmup_steps", 0, 0, kMaxCount); steps > 0)
    schedule.warmup = steps;
  return schedule;
}

AdamOptions read_adam(const Recipe& recipe) {
  recipe.choice("optim", {"adamw_torch", "adamw_torch_fused", "paged_adamw_32bit"});
  constexpr double kBelowOne = 1 - 1e-7;
  return {recipe.within("adam_beta1", 0.9, 0.0, kBelowOne),
          recipe.within("adam_beta2", 0.999, 0.0, kBelowOne),
          recipe.within("adam_epsilon", 1e-8, 1e-30, 1.0),
          recipe.within("weight_decay", 0.0, 0.0, 1e3),
          recipe.within("max_grad_norm", 1.0, 0.0, 1e30)};
}

OutputOptions read_output(const Recipe& recipe) {
  const std::string resume = "resume_from_checkpoint";
  return {recipe.get<std::string>("output_dir", ""),
          recipe.get("overwrite_output_dir", false),
          recipe.is_set(resume) ? recipe.get<std::string>(resume, "") : "",
          recipe.get("save_only_model", false),
          recipe.get("plot_loss", true),
          recipe.within("save_total_limit", 0, 0, kMaxCount)};
}

}  // namespace

Job read_job(const Recipe& recipe, const std::string& data_file) {
  Job job{};
  job.model.model = recipe.get<std::string>("model_name_or_path", "");
  job.model.revision = recipe.get<std::string>("model_revision", "");
  job.model.dtype = "float32";  // No weight is narrowed as it loads.
  job.is_full = recipe.choice("finetuning_type", {"lora", "full"}) == "full";
  job.adapter = recipe.get<std::string>("adapter_name_or_path", "");
  job.lora = read_lora(recipe);
  job.data = read_data(recipe, data_file);
  job.schedule = read_schedule(recipe);
  job.adam = read_adam(recipe);
  job.output = read_output(recipe);
  job.seed = recipe.within("seed", 42, 0, kMaxCount);
  job.keeps_all_layers = recipe.get("disable_gradient_checkpointing", false);
  read_quantization(recipe, job);
  // Either asks for 16 bits, which are the default.
  recipe.find<bool>("bf16");
  recipe.find<bool>("fp16");
  const bool holds_out = job.data.val_size > 0 || !job.data.eval_dataset.empty();
  const Interval& evaluation = job.schedule.evaluation;
  const bool evaluates = recipe.get("do_eval", false) || evaluation.steps > 0 ||
                         evaluation.is_each_epoch || job.schedule.evaluates_on_start;
  check_other_keys(recipe);

  if (job.model.model.empty())
    fail("name a model with -m, or with model_name_or_path: in a YAML file");
  if (evaluates && !holds_out) fail("evaluation needs val_size or eval_dataset");
  if (job.is_full && !job.adapter.empty())
    fail(
        "adapter_name_or_path is for finetuning_type: lora; merge it first, with chaski convert "
        "--lora");
  return job;
}

}  // namespace chaski::train
