#include "server/triton/requests.h"

#include "base/error.h"
#include "engine/request_check.h"
#include "engine/unset_values.h"
#include "server/triton/words.h"

namespace chaski::server::triton {
namespace {

/// What the two kinds of model call the engine's fields.
struct Names {
  const char *prompt, *max_tokens, *top_k, *top_p, *logit_bias, *length_penalty;
};
constexpr Names kTextNames = {
    "text_input", "max_tokens", "top_k", "top_p", "embedding_bias_weights", "length_penalty"};
constexpr Names kTokenNames = {"input_ids",     "request_output_len", "runtime_top_k",
                               "runtime_top_p", "embedding_bias",     "len_penalty"};

StructuredOutput read_guide(const Inputs& inputs, int row) {
  const std::vector<std::string> types = inputs.texts("guided_decoding_guide_type", row);
  const std::vector<std::string> guides = inputs.texts("guided_decoding_guide", row);
  const std::string type = types.empty() ? "" : types[0];
  const std::string guide = guides.empty() ? "" : guides[0];
  if (type == "json_schema") return {guide};
  if (type == "regex") return {.regex = guide};
  if (!guide.empty() || (!type.empty() && type != "json"))
    fail_field("guided_decoding_guide_type",
               "should be json_schema or regex with a guide, or json without one");
  return type.empty() ? StructuredOutput() : StructuredOutput::json_object();
}

NamedAdapters::Pointer read_adapter(const ServedModel& model, const Inputs& inputs, int row) {
  if (inputs.find("lora_task_id") == nullptr) return nullptr;
  const std::uint64_t id = inputs.uint64("lora_task_id", row);
  NamedAdapters::Pointer adapter = model.adapters.find(std::to_string(id));
  if (!adapter)
    fail_field("lora_task_id",
               "is {0}, and no adapter has that name; serve one with --lora-modules {0}=PATH", id);
  return adapter;
}

SamplingParams read_sampling(const Inputs& inputs, const Names& names, int row) {
  const int length = *inputs.integer(names.max_tokens, row);
  if (length < 1) fail_field(names.max_tokens, "should be at least 1, not {}", length);
  const int top_k = inputs.integer(names.top_k, row).value_or(0);
  const float top_p = inputs.number(names.top_p, row).value_or(0);
  return {.n = replies_in(inputs),
          .max_tokens = length,
          .min_tokens = std::min(inputs.integer("min_length", row).value_or(1), length),
          .temperature = inputs.number("temperature", row).value_or(1),
          .top_k = top_k == 0 && top_p == 0 ? 1 : top_k,
          .top_p = top_p == 0 ? 1 : top_p,
          .seed = engine::seed_if_set(inputs.uint64("random_seed", row)),
          .repetition_penalty = inputs.number("repetition_penalty", row).value_or(1),
          .presence_penalty = inputs.number("presence_penalty", row).value_or(0),
          .frequency_penalty = inputs.number("frequency_penalty", row).value_or(0),
          .include_stop_str_in_output = true,
          .beam_width = inputs.integer("beam_width", row).value_or(1),
          .length_penalty = inputs.number(names.length_penalty, row).value_or(0),
          .early_stopping = inputs.integer("early_stopping", row) == 0
                                ? EarlyStopping::WhenUnlikelyToGain
                                : EarlyStopping::AtOnce,
          .structured_output = read_guide(inputs, row)};
}

void read_text(const ServedModel& model, const Inputs& inputs, int row, Request& request) {
  request.prompt = model.encode_prompt("text_input", inputs.texts("text_input", row)[0], true);
  request.sampling.stop = words_in(inputs, "stop_words", "max_tokens", row);
  request.sampling.bad_words = words_in(inputs, "bad_words", "max_tokens", row);
  request.sampling.logit_bias =
      bias_in(model, inputs, "embedding_bias_words", "embedding_bias_weights", row);
}

void read_tokens(const Inputs& inputs, int row, Request& request) {
  request.prompt = inputs.integers("input_ids", row);
  const int sent = static_cast<int>(request.prompt.size());
  const int length = inputs.integer("input_lengths", row).value_or(sent);
  if (length < 0 || length > sent)
    fail_field("input_lengths", "is {}, but input_ids has {} tokens", length, sent);
  request.prompt.resize(length);
  request.sampling.stop_sequences = inputs.word_list("stop_words_list", row);
  request.sampling.bad_sequences = inputs.word_list("bad_words_list", row);
  const std::vector<float> bias = inputs.numbers("embedding_bias", row);
  for (TokenId token = 0; token < std::ssize(bias); ++token) {
    if (bias[token] != 0) request.sampling.logit_bias[token] = bias[token];
    if (request.sampling.logit_bias.size() > engine::kMaxListedTokens) break;
  }
}

}  // namespace

int replies_in(const Inputs& inputs) {
  const int beams = std::clamp(inputs.integer("beam_width", 0).value_or(1), 1, engine::kMaxBeams);
  return inputs.integer("num_return_sequences", 0).value_or(beams);
}

Request read_request(const ServedModel& model, const Inputs& inputs, bool takes_text, int row) {
  const Names& names = takes_text ? kTextNames : kTokenNames;
  Request request{.sampling = read_sampling(inputs, names, row),
                  .adapter = read_adapter(model, inputs, row)};
  takes_text ? read_text(model, inputs, row, request) : read_tokens(inputs, row, request);
  // With no end_id, tensorrt_llm runs past the end token and the ensemble does not.
  const std::optional<int> end = inputs.integer("end_id", row);
  request.sampling.ignore_eos = end || !takes_text;
  if (end.value_or(-1) != -1) request.sampling.stop_token_ids = {*end};
  return request;
}

engine::PreparedRequest prepare(const ServedModel& model, Request request, bool takes_text) {
  const Names& names = takes_text ? kTextNames : kTokenNames;
  const int context = model.engine.info().max_model_len;
  const int wanted = request.sampling.max_tokens.value_or(1);
  if (std::ssize(request.prompt) + wanted > context) {
    model.check_fits(names.prompt, request.prompt);
    fail_field(names.max_tokens,
               "is {} and the prompt has {} tokens, but the maximum context length is {} tokens",
               wanted, request.prompt.size(), context);
  }
  try {
    return model.engine.prepare(std::move(request));
  } catch (const FieldError& error) {
    const std::map<std::string, const char*> renamed = {{"prompt", names.prompt},
                                                        {"top_k", names.top_k},
                                                        {"top_p", names.top_p},
                                                        {"logit_bias", names.logit_bias},
                                                        {"n", "num_return_sequences"},
                                                        {"length_penalty", names.length_penalty},
                                                        {"json_schema", "guided_decoding_guide"},
                                                        {"regex", "guided_decoding_guide"},
                                                        {"min_tokens", "min_length"},
                                                        {"stop_token_ids", "end_id"},
                                                        {"stop_sequences", "stop_words_list"},
                                                        {"bad_sequences", "bad_words_list"}};
    if (!renamed.contains(error.field())) throw;
    throw FieldError(renamed.at(error.field()), error.problem());
  }
}

}  // namespace chaski::server::triton
