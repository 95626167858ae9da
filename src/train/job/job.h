#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chaski/options.h"
#include "train/job/recipe.h"
#include "train/network/method.h"
#include "train/optimizer.h"
#include "train/schedule.h"

// A fine-tuning job. A field with no comment is LLaMA-Factory's key of that name.
namespace chaski::train {

struct DataOptions {
  bool is_pretraining = false;  ///< `stage: pt`
  std::string file;             ///< `--data`, which takes the place of `dataset`
  std::vector<std::string> dataset, eval_dataset;
  std::string dataset_dir;
  std::optional<int> max_samples;
  double val_size = 0;

  std::string template_name;  ///< empty for the checkpoint's own
  std::optional<std::string> default_system;
  bool enable_thinking = true;

  int cutoff_len = 2048;
  bool packing = false, train_on_prompt = false, mask_history = false;
};

struct OutputOptions {
  std::string output_dir;
  bool overwrite_output_dir = false;
  std::string resume_from_checkpoint;  ///< a folder, or "true" for the last
  bool save_only_model = false, plot_loss = true;
  int save_total_limit = 0;  ///< 0 for none
};

struct Job {
  ModelOptions model;
  bool is_full = false;  ///< `finetuning_type: full`
  std::string adapter;   ///< `adapter_name_or_path`
  LoraOptions lora;
  DataOptions data;
  ScheduleOptions schedule;
  AdamOptions adam;
  OutputOptions output;
  int seed = 42;
  bool keeps_all_layers = false;  ///< `disable_gradient_checkpointing`

  // These come from flags.
  bool rounds = true;  ///< unless `--dtype float32`
  std::string isa;
  std::optional<int> threads;
  int ranks = 1;
};

/// Refuses, by name, any key that would change the result and is not supported. `data_file` is
/// `--data`, or empty.
Job read_job(const Recipe& recipe, const std::string& data_file);

}  // namespace chaski::train
