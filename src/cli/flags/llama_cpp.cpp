#include "cli/flags/llama_cpp.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/log.h"

namespace chaski::cli {
namespace {

void apply_gpu_layers(const std::string& layers, EngineOptions& options) {
  if (layers.empty() || layers == "auto" || layers == "all" || layers == "-1") return;
  if (layers.find_first_not_of("0123456789") != std::string::npos)
    fail("--gpu-layers takes a number, auto or all, not \"{}\"", layers);
  if (layers != "0")
    return log_note("--gpu-layers counts no layers: all go to a card if there is one");
  if (options.device == "cuda") fail("give --gpu-layers 0 or --device cuda, not both");
  options.device = "cpu";
}

void apply_cache_types(const std::string& key, const std::string& value, EngineOptions& options) {
  const std::string& type = key.empty() ? value : key;
  if (type.empty()) return;
  if (!value.empty() && value != type)
    fail("keys and values have one type; make -ctk and -ctv agree");
  check_choice("--cache-type-k or -v", type, {"f16", "bf16", "f32", "q8_0"});
  if (key != value) log_note("keys and values have one type, so both are {}", type);
  options.kv_cache_dtype = type == "q8_0"   ? "int8"
                           : type == "bf16" ? "bfloat16"
                                            : "float" + type.substr(1);
}

}  // namespace

void LlamaCppFlags::declare(Flags& flags, EngineOptions& options) {
  flags.heading("For llama.cpp's command lines, also with one dash");
  flags.value("--ngl,--gpu-layers,--n-gpu-layers", gpu_layers_, "0 is --device cpu");
  flags.value("-b,--batch-size", batch_size_, "Caps --max-num-batched-tokens");
  flags.value("--tb,--threads-batch", batch_threads_, "As -t, which it follows");
  flags.optional_word("--fa,--flash-attn", flash_attention_, "on", "Always on");
  flags.value("--ctk,--cache-type-k", key_type_, "f16, bf16, f32, or q8_0 for int8");
  flags.value("--ctv,--cache-type-v", value_type_, "The same as the keys'");
  flags.toggle("--mmap,!--no-mmap", options.mmap, "Read weights that do not fit from their file");
  flags.toggle("--mlock", options.mlock, "Keep the model out of swap; implies --no-mmap");
  flags.toggle("--embeddings,--embedding", embeds_, "As --task embed");
  flags.toggle("--reranking,--rerank", reranks_, "As --task score");
}

void LlamaCppFlags::apply(EngineOptions& options) const {
  // Its ways to say "choose for me".
  if (options.max_model_len == 0 || options.max_model_len == -1) options.max_model_len.reset();
  if (options.threads == -1) options.threads.reset();
  if (options.max_num_seqs == -1) options.max_num_seqs.reset();

  if ((embeds_ || reranks_) && options.task != "auto")
    fail("--embeddings and --reranking set the task; leave out --task");
  if (embeds_) options.task = "embed";
  if (reranks_ || (embeds_ && options.pooling == "rank")) options.task = "score";
  apply_gpu_layers(gpu_layers_, options);
  apply_cache_types(key_type_, value_type_, options);
  if (batch_size_) {
    check_flag("--batch-size", batch_size_, 1, std::numeric_limits<int>::max());
    constexpr int kDefaultMicroBatch = 512;
    options.max_num_batched_tokens =
        std::min(*batch_size_, options.max_num_batched_tokens.value_or(kDefaultMicroBatch));
  }
  if (batch_threads_ && batch_threads_ != options.threads)
    log_note("--threads-batch changes nothing: prompts use the threads of -t");
  if (flash_attention_.empty()) return;
  check_choice("--flash-attn", flash_attention_, {"on", "auto", "off", "1", "0"});
  if (flash_attention_ == "off" || flash_attention_ == "0")
    log_note("--flash-attn off changes nothing: there is no other attention");
}

std::string expand_escapes(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\";
  constexpr std::string_view kMeanings = "\n\r\t'\"\\";
  std::string expanded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escapes = text[i] == '\\' && i + 1 < text.size() &&
                         kLetters.find(text[i + 1]) != std::string_view::npos;
    expanded += escapes ? kMeanings[kLetters.find(text[++i])] : text[i];
  }
  return expanded;
}

}  // namespace chaski::cli
