#include "cli/flags/common.h"

#include <cstdlib>
#include <sstream>

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/log.h"
#include "chat/default_variables.h"
#include "engine/request_check.h"

namespace chaski::cli {
namespace {

std::pair<TokenId, float> parse_bias(const std::string& text) {
  std::istringstream stream(text);
  std::pair<TokenId, float> entry;
  char separator = 0;
  if (!(stream >> entry.first >> separator >> entry.second) || separator != '=' || !stream.eof()) {
    fail("--logit-bias takes ID=NUMBER, such as 15043=-100, not \"{}\"", text);
  }
  return entry;
}

}  // namespace

void declare_source(Flags& flags, ModelOptions& options) {
  flags.heading("Model");
  flags.value("-m,--model,--hf,--hf-repo", options.model,
              "A folder, a GGUF file or a hub name (owner/name)");
  flags.value("--tokenizer", options.tokenizer, "Take the tokenizer from there instead");
  flags.value("--revision", options.revision, "The hub's branch, tag or commit");
  flags.toggle("--offline", options.offline, "Use only what is already downloaded");
  declare_download_folder(flags);
}

void declare_download_folder(Flags& flags) {
  // The variable also reaches the ranks that this process starts.
  flags.action(
      "--download-dir", [](const std::string& path) { setenv("HF_HUB_CACHE", path.c_str(), 1); },
      "The cache of downloads, in place of HF_HUB_CACHE");
}

void declare_model(Flags& flags, ModelOptions& options) {
  declare_source(flags, options);
  flags.value("--load-format", options.load_format,
              "auto, safetensors, pt, gguf, or dummy for random weights");
  flags.value("--quantization", options.quantization,
              "Round floats to w8a16, w4a16 or fp8; for dummy weights, also such as Q4_K_M");
  flags.value("--dtype", options.dtype, "auto, float16, bfloat16, or float32 to round nothing");
  flags.value("--kv-cache-dtype", options.kv_cache_dtype, "int8, fp8, or auto to follow --dtype");
  flags.value("--quantization-param-path", options.quantization_param_path,
              "vLLM's file of fixed scales for that cache");
  flags.value("--hf-overrides", options.hf_overrides,
              "A JSON object of keys that replace those of the model's config");
  flags.value("--generation-config", options.generation_config,
              "auto, or vllm to ignore the checkpoint's sampling defaults");
  flags.value("--task,--runner", options.task,
              "generate, embed or score; auto follows the checkpoint");
  flags.value("--pooling", options.pooling,
              "mean, cls or last, in place of an embedding model's own");
}

void declare_chat_template(Flags& flags, std::string& choice) {
  flags.always("--jinja", "Templates are always Jinja");
  flags.value("--chat-template,--chat-template-file", choice,
              fmt::format("A Jinja file or text, or one of {}",
                          fmt::join(chat::built_in_chat_format_names(), ", ")));
}

void declare_template_variables(Flags& flags, std::string& json) {
  flags.value("--default-chat-template-kwargs,--chat-template-kwargs", json,
              R"(Variables for the template, such as {"enable_thinking": false})");
}

void ChatFlags::declare(Flags& flags) {
  flags.value("--system,--sys,--system-prompt", system, "The system message");
  declare_chat_template(flags, template_choice);
  declare_template_variables(flags, variables);
}

chat::Conversation ChatFlags::conversation(jinja::Dict request,
                                           const chat::ChatTemplate& format) const {
  const jinja::Value given = request.get("messages");
  if (!system.empty() && given.is(jinja::Value::Kind::List) && given.is_true()) {
    const jinja::Value& first = given.list().front();
    if (first.is(jinja::Value::Kind::Dict) && first.dict().get("role") != "system") {
      jinja::List messages = given.list();
      messages.insert(messages.begin(), chat::message_of("system", system));
      request.set("messages", std::move(messages));
    }
  }
  chat::add_default_variables(chat::read_default_variables(variables), request);
  return chat::read_conversation(request, format);
}

void EngineFlags::declare(Flags& flags) {
  declare_model(flags, options_);
  flags.heading("Engine");
  flags.value("--device", options_.device, "auto, cpu or cuda");
  flags.value("--tensor-parallel-size,--tp", options_.tensor_parallel_size,
              "Share the model among this many GPUs or CPU processes");
  flags.value("--isa", options_.isa, "Force a kernel path; chaski inspect lists them");
  flags.value("-t,--threads", options_.threads,
              "CPU threads of each rank; default: its share of the cores");
  flags.length("-c,--max-model-len,--ctx-size", options_.max_model_len,
               "Context length in tokens, such as 4096 or 32k; default: auto");
  flags.toggle("--enforce-eager", options_.enforce_eager, "Use no CUDA graphs");
  flags.value("--max-num-seqs,--np,--parallel", options_.max_num_seqs,
              "Maximum sequences that run at once");
  flags.length("--max-num-batched-tokens,--ub,--ubatch-size", options_.max_num_batched_tokens,
               "Maximum tokens in one step");
  flags.value("--block-size", options_.block_size, "Tokens in a block of the KV cache");
  flags.value("--gpu-memory-utilization", options_.gpu_memory_utilization,
              "The share of the available memory to use, on any device");
  flags.value("--num-gpu-blocks-override", options_.num_gpu_blocks_override,
              "Blocks in the KV cache, on any device");
  flags.toggle("--enable-prefix-caching,!--no-enable-prefix-caching",
               options_.enable_prefix_caching, "Reuse the cache of prompts that start alike");
  flags.seed("-s,--seed", options_.seed, "Makes sampling repeatable");
  flags.toggle("-q,--quiet", quiet_, "Print no notes or progress");

  flags.heading("Adapters and drafts");
  flags.value(
      "--lora", options_.lora,
      "An adapter for every request that names no other: a PEFT folder, a GGUF file or a hub name");
  flags.toggle("--enable-lora", options_.enable_lora, "Keep room for the adapters of requests");
  flags.value("--max-loras", options_.max_loras, "Maximum adapters in one step; default: 8");
  flags.value("--max-lora-rank", options_.max_lora_rank,
              "Default: 16, or that of the adapters named");
  flags.value("--speculative-model,--md,--model-draft", options_.speculative_model,
              "ngram, mtp, none, or a smaller model; default: mtp if the model has a draft head, "
              "else ngram on the CPU");
  flags.value("--num-speculative-tokens,--draft-max", options_.num_speculative_tokens,
              "Maximum tokens in a draft; default: 8, or 4 for mtp");

  vllm_.declare(flags);
  flags.toggle("--disable-log-requests", disables_request_log_,
               "Log no line for each request, as only serve does");
  llama_cpp_.declare(flags, options_);
}

EngineOptions EngineFlags::settle() const {
  set_quiet(quiet_);
  EngineOptions options = options_;
  vllm_.apply(options);
  llama_cpp_.apply(options);
  return options;
}

void SamplingFlags::declare(Flags& flags) {
  flags.heading("Sampling");
  flags.value("--temperature,--temp", temperature_, "Randomness of sampling; 0 is greedy");
  flags.value("--top-k", top_k_, "Keep this many tokens; 0 keeps all");
  flags.value("--top-p", top_p_, "Keep the likeliest tokens that add up to this");
  flags.value("--min-p", min_p_, "Keep tokens at least this share as likely as the best");
  flags.value("--repetition-penalty,--repeat-penalty", repetition_penalty_,
              "Divides the logits of tokens in the prompt or the reply");
  flags.value("--presence-penalty", presence_penalty_, "Taken off tokens in the reply");
  flags.value("--frequency-penalty", frequency_penalty_, "Taken off them for each time");
  flags.list("--logit-bias", logit_bias_,
             "ID=NUMBER, added to that token's logit; may be repeated");
}

SamplingParams SamplingFlags::over(SamplingParams defaults) const {
  defaults.temperature = temperature_.value_or(defaults.temperature);
  defaults.top_k = top_k_.value_or(defaults.top_k);
  defaults.top_p = top_p_.value_or(defaults.top_p);
  defaults.min_p = min_p_.value_or(defaults.min_p);
  defaults.repetition_penalty = repetition_penalty_.value_or(defaults.repetition_penalty);
  defaults.presence_penalty = presence_penalty_.value_or(defaults.presence_penalty);
  defaults.frequency_penalty = frequency_penalty_.value_or(defaults.frequency_penalty);
  for (const std::string& text : logit_bias_) {
    const auto [token, bias] = parse_bias(text);
    defaults.logit_bias[token] = bias;
  }
  engine::check(defaults);
  return defaults;
}

SamplingParams SamplingFlags::for_model(SamplingParams sampling, const model::Model& model,
                                        std::optional<std::uint64_t> seed) const {
  const SamplingParams& advised = model.default_sampling;
  const bool samples = model.asks_for_sampling || top_k_ || top_p_ || min_p_;
  sampling.temperature = samples ? advised.temperature : 0;
  sampling.top_k = advised.top_k;
  sampling.top_p = advised.top_p;
  sampling.min_p = advised.min_p;
  sampling.repetition_penalty = advised.repetition_penalty;
  sampling.stop.insert(sampling.stop.end(), advised.stop.begin(), advised.stop.end());
  sampling.bad_sequences.insert(sampling.bad_sequences.end(), advised.bad_sequences.begin(),
                                advised.bad_sequences.end());
  sampling.seed = seed;
  sampling = over(std::move(sampling));
  if (sampling.temperature == 0 && sampling.beam_width == 1 && (seed || sampling.n > 1)) {
    log_note("decoding is greedy, so --seed and --n vary nothing; set --temperature above 0");
  }
  return sampling;
}

}  // namespace chaski::cli
