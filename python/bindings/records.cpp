#include "bindings.h"
#include "chaski/options.h"
#include "chaski/request.h"
#include "model/lora/adapter.h"

namespace chaski::python {
namespace {

void bind_options(nb::module_& module) {
  nb::class_<EngineOptions>(module, "EngineOptions")
      .def(nb::init<>())
      .def_rw("model", &EngineOptions::model)
      .def_rw("tokenizer", &EngineOptions::tokenizer)
      .def_rw("revision", &EngineOptions::revision)
      .def_rw("offline", &EngineOptions::offline)
      .def_rw("load_format", &EngineOptions::load_format)
      .def_rw("quantization", &EngineOptions::quantization)
      .def_rw("dtype", &EngineOptions::dtype)
      .def_rw("kv_cache_dtype", &EngineOptions::kv_cache_dtype)
      .def_rw("quantization_param_path", &EngineOptions::quantization_param_path)
      .def_rw("hf_overrides", &EngineOptions::hf_overrides)
      .def_rw("generation_config", &EngineOptions::generation_config)
      .def_rw("task", &EngineOptions::task)
      .def_rw("pooling", &EngineOptions::pooling)
      .def_rw("device", &EngineOptions::device)
      .def_rw("isa", &EngineOptions::isa)
      .def_rw("threads", &EngineOptions::threads)
      .def_rw("max_model_len", &EngineOptions::max_model_len)
      .def_rw("max_num_seqs", &EngineOptions::max_num_seqs)
      .def_rw("max_num_batched_tokens", &EngineOptions::max_num_batched_tokens)
      .def_rw("block_size", &EngineOptions::block_size)
      .def_rw("num_gpu_blocks_override", &EngineOptions::num_gpu_blocks_override)
      .def_rw("gpu_memory_utilization", &EngineOptions::gpu_memory_utilization)
      .def_rw("enable_prefix_caching", &EngineOptions::enable_prefix_caching)
      .def_rw("enforce_eager", &EngineOptions::enforce_eager)
      .def_rw("mmap", &EngineOptions::mmap)
      .def_rw("mlock", &EngineOptions::mlock)
      .def_rw("seed", &EngineOptions::seed)
      .def_rw("tensor_parallel_size", &EngineOptions::tensor_parallel_size)
      .def_rw("lora", &EngineOptions::lora)
      .def_rw("enable_lora", &EngineOptions::enable_lora)
      .def_rw("max_loras", &EngineOptions::max_loras)
      .def_rw("max_lora_rank", &EngineOptions::max_lora_rank)
      .def_rw("speculative_model", &EngineOptions::speculative_model)
      .def_rw("num_speculative_tokens", &EngineOptions::num_speculative_tokens);
}

void bind_request(nb::module_& module) {
  nb::enum_<EarlyStopping>(module, "EarlyStopping")
      .value("WHEN_UNLIKELY_TO_GAIN", EarlyStopping::WhenUnlikelyToGain)
      .value("AT_ONCE", EarlyStopping::AtOnce)
      .value("WHEN_UNABLE_TO_GAIN", EarlyStopping::WhenUnableToGain);
  nb::class_<StructuredOutput>(module, "StructuredOutput")
      .def(nb::init<>())
      .def_rw("json_schema", &StructuredOutput::json_schema)
      .def_rw("regex", &StructuredOutput::regex)
      .def_rw("choice", &StructuredOutput::choice);
  nb::class_<SamplingParams>(module, "Sampling")
      .def(nb::init<>())
      .def_rw("n", &SamplingParams::n)
      .def_rw("max_tokens", &SamplingParams::max_tokens)
      .def_rw("min_tokens", &SamplingParams::min_tokens)
      .def_rw("temperature", &SamplingParams::temperature)
      .def_rw("top_k", &SamplingParams::top_k)
      .def_rw("top_p", &SamplingParams::top_p)
      .def_rw("min_p", &SamplingParams::min_p)
      .def_rw("seed", &SamplingParams::seed)
      .def_rw("repetition_penalty", &SamplingParams::repetition_penalty)
      .def_rw("presence_penalty", &SamplingParams::presence_penalty)
      .def_rw("frequency_penalty", &SamplingParams::frequency_penalty)
      .def_rw("logit_bias", &SamplingParams::logit_bias)
      .def_rw("allowed_token_ids", &SamplingParams::allowed_token_ids)
      .def_rw("bad_words", &SamplingParams::bad_words)
      .def_rw("bad_sequences", &SamplingParams::bad_sequences)
      .def_rw("stop", &SamplingParams::stop)
      .def_rw("stop_token_ids", &SamplingParams::stop_token_ids)
      .def_rw("ignore_eos", &SamplingParams::ignore_eos)
      .def_rw("include_stop_str_in_output", &SamplingParams::include_stop_str_in_output)
      .def_rw("skip_special_tokens", &SamplingParams::skip_special_tokens)
      .def_rw("logprobs", &SamplingParams::logprobs)
      .def_rw("prompt_logprobs", &SamplingParams::prompt_logprobs)
      .def_rw("beam_width", &SamplingParams::beam_width)
      .def_rw("length_penalty", &SamplingParams::length_penalty)
      .def_rw("early_stopping", &SamplingParams::early_stopping)
      .def_rw("structured_output", &SamplingParams::structured_output);
  nb::class_<model::Adapter>(module, "Adapter").def_ro("rank", &model::Adapter::largest_rank);
  nb::class_<Request>(module, "Request")
      .def(nb::init<std::vector<TokenId>, SamplingParams>())
      .def_ro("prompt", &Request::prompt)
      .def_rw("adapter", &Request::adapter);
}

void bind_replies(nb::module_& module) {
  nb::class_<TokenLogprob>(module, "TokenLogprob")
      .def_ro("token", &TokenLogprob::token)
      .def_ro("logprob", &TokenLogprob::logprob);
  nb::class_<TokenScore>(module, "TokenScore")
      .def_ro("token", &TokenScore::token)
      .def_ro("logprob", &TokenScore::logprob)
      .def_ro("rank", &TokenScore::rank)
      .def_ro("top", &TokenScore::top);
  nb::class_<Completion>(module, "Completion")
      .def_ro("text", &Completion::text)
      .def_ro("token_ids", &Completion::token_ids)
      .def_ro("scores", &Completion::scores)
      .def_ro("prompt_scores", &Completion::prompt_scores)
      .def_ro("cached_tokens", &Completion::cached_tokens)
      .def_ro("cumulative_logprob", &Completion::cumulative_logprob)
      .def_ro("stop_reason", &Completion::stop_reason)
      .def_ro("error", &Completion::error)
      .def_prop_ro("finish_reason", [](const Completion& reply) -> std::optional<std::string> {
        if (!reply.finish_reason) return std::nullopt;
        return name_of(*reply.finish_reason);
      });
  nb::class_<Event>(module, "Event")
      .def_ro("request", &Event::request)
      .def_ro("choice", &Event::choice)
      .def_ro("added", &Event::added);
}

}  // namespace

void bind_records(nb::module_& module) {
  bind_options(module);
  bind_request(module);
  bind_replies(module);
}

}  // namespace chaski::python
