#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace chaski {

/// Which model to load. Each field is the command-line flag of that name.
struct ModelOptions {
  std::string model;      ///< a folder, a GGUF file, a hub name or a built-in shape
  std::string tokenizer;  ///< empty means the model's own
  std::string revision;
  bool offline = false;
  std::string load_format = "auto";  ///< "dummy" draws random weights
  std::string quantization;
  std::string dtype = "auto";
  std::string kv_cache_dtype = "auto";
  std::string quantization_param_path;
  std::string hf_overrides;                ///< a JSON object of keys that replace the config's
  std::string generation_config = "auto";  ///< "vllm" ignores the checkpoint's sampling defaults
  /// "generate", "embed" or "score". "auto" follows the checkpoint, and so does "pooling", which
  /// never generates.
  std::string task = "auto";
  std::string pooling = "auto";  ///< "mean", "cls" or "last", in place of the checkpoint's
};

/// How to run it. Each field is the command-line flag of that name.
struct EngineOptions : ModelOptions {
  std::string device = "auto";
  std::string isa = "auto";
  std::optional<int> threads;
  std::optional<int> max_model_len;
  std::optional<int> max_num_seqs;
  std::optional<int> max_num_batched_tokens;
  int block_size = 16;
  std::optional<int> num_gpu_blocks_override;
  double gpu_memory_utilization = 0.9;
  bool enable_prefix_caching = true;
  bool enforce_eager = false;
  bool mmap = true;  ///< weights that do not fit may be read from their files as they are used
  bool mlock = false;
  /// Seeds the requests that bring none. Without it, they differ from run to run.
  std::optional<std::uint64_t> seed;
  int tensor_parallel_size = 1;
  /// An engine is one replica. A process has the ranks of all, and an engine uses its own.
  int data_parallel_size = 1;
  int data_parallel_rank = 0;

  std::string lora;  ///< the adapter of requests that bring none
  bool enable_lora = false;
  std::optional<int> max_loras;      ///< in one step; by default 8, or 1 for `lora` alone
  std::optional<int> max_lora_rank;  ///< by default 16, or that of `lora` if it is more

  /// "ngram", "mtp", "none", or a smaller model with the same vocabulary. Empty means "mtp" for a
  /// checkpoint with a draft head, and otherwise "none".
  std::string speculative_model;
  std::optional<int> num_speculative_tokens;
};

}  // namespace chaski
