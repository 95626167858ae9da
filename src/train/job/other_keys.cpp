#include "train/job/other_keys.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/log.h"
#include "base/nearest.h"
#include "base/strings.h"
#include "model/config/config_keys.h"

namespace chaski::train {
namespace {

/// These tune PyTorch, its cards and its caches, or matter only beside a key that is refused.
constexpr model::KeyList kKeysWithoutEffect{
    "trust_remote_code cache_dir use_fast_tokenizer low_cpu_mem_usage use_cache use_kv_cache "
    "flash_attn "
    "enable_liger_kernel use_unsloth use_unsloth_gc use_reentrant_gc gradient_checkpointing "
    "torch_compile "
    "upcast_layernorm upcast_lmhead_output tf32 use_cpu no_cuda print_param_status disable_tqdm "
    "log_level "
    "overwrite_cache preprocessing_num_workers dataloader_num_workers dataloader_pin_memory "
    "dataloader_prefetch_factor dataloader_persistent_workers remove_unused_columns media_dir "
    "deepspeed fsdp fsdp_config ddp_timeout ddp_backend ddp_find_unused_parameters local_rank "
    "report_to run_name logging_dir save_safetensors include_num_input_tokens_seen "
    "include_effective_tokens_per_second eval_accumulation_steps double_quantization "
    "image_max_pixels image_min_pixels video_max_pixels video_min_pixels video_fps video_maxlen "
    "pref_beta pref_loss pref_ftx infer_backend infer_dtype"};

/// These change the result unless they are false, zero or empty.
constexpr model::KeyList kUnsupportedSwitches{
    "use_dora additional_target loraplus_lr_ratio pissa_init pissa_convert create_new_adapter "
    "pure_bf16 "
    "use_galore use_apollo use_badam use_adam_mini use_muon use_llama_pro use_dft_loss "
    "use_eaft_loss "
    "use_kt fp8 mixture_of_depths shift_attn rope_scaling moe_aux_loss_coef train_from_scratch "
    "resize_vocab add_tokens add_special_tokens split_special_tokens neftune_noise_alpha "
    "label_smoothing_factor streaming tokenized_path interleave_probs tool_format "
    "preserve_thinking "
    "eval_on_each_dataset do_predict predict_with_generate compute_accuracy load_best_model_at_end "
    "early_stopping_steps lr_scheduler_kwargs optim_args group_by_length dataloader_drop_last "
    "ignore_data_skip auto_find_batch_size data_seed eval_delay push_to_hub use_swanlab export_dir "
    "adapter_folder ref_model reward_model"};

/// These change the result unless they have this value.
constexpr auto kOnlyValues = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"mix_strategy", "concat"},
     {"preprocessing_batch_size", "1000"},
     {"average_tokens_across_devices", "true"},
     {"freeze_vision_tower", "true"},
     {"freeze_multi_modal_projector", "true"},
     {"freeze_language_model", "false"},
     {"do_train", "true"}});

}  // namespace

void check_other_keys(const Recipe& recipe) {
  const std::set<std::string> read = recipe.asked_keys();
  std::vector<std::string> without_effect;
  for (const std::string& key : recipe.keys()) {
    const std::optional<std::string> value = recipe.find<std::string>(key);
    if (read.contains(key) || !value) continue;
    const auto* only =
        std::ranges::find_if(kOnlyValues, [&](const auto& own) { return own.first == key; });
    if (kKeysWithoutEffect.contains(key)) {
      without_effect.push_back(key);
    } else if (only == kOnlyValues.end() && !kUnsupportedSwitches.contains(key)) {
      const std::vector<std::string_view> known(read.begin(), read.end());
      fail("{}: the key {:.60} is not known or not supported; the nearest are {}",
           recipe.place_of(key), key, nearest_names(key, known));
    } else if (only != kOnlyValues.end() ? to_lower(*value) != only->second : recipe.is_set(key)) {
      fail("{}: {}: {:.60} is not supported", recipe.place_of(key), key, *value);
    }
  }
  if (!without_effect.empty())
    log_note("these keys have no effect here: {}", fmt::join(without_effect, ", "));
}

}  // namespace chaski::train
