#include "base/error.h"
#include "engine/request_check.h"
#include "engine/unset_values.h"
#include "server/openai/generation.h"
#include "server/openai/request_fields.h"
#include "server/openai/routes.h"

namespace chaski::server::openai {
namespace {

constexpr int kUsualMaxTokens = 16;

class Completions final : public Generation {
 public:
  Completions(const ServedModel& model, Body& body, std::optional<int> listed,
              std::vector<std::string> echoes)
      : Generation(model, body, {"cmpl-", "text_completion", "text_completion"}),
        listed_(listed),
        echoes_(std::move(echoes)) {}

 private:
  bool write_choice(const Piece& piece, Json& choice) override {
    const bool echoes = piece.is_first && !echoes_.empty();
    choice["text"] = echoes ? echoes_[piece.prompt_index] + piece.added.text : piece.added.text;
    if (!listed_) return !piece.added.text.empty();

    Json& lists = choice["logprobs"];
    for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
      lists[key] = Json::array();
    const auto add = [&](const TokenScore& score, bool is_scored = true) {
      scores().add_to_lists(score, is_scored, *listed_, offsets_[piece.index], lists);
    };
    if (echoes) {
      add({.token = piece.prompt.tokens[0]}, false);
      std::ranges::for_each(piece.prompt.scores, add);
    }
    std::ranges::for_each(piece.added.scores, add);
    return true;
  }

  Json& prompt_holder(Json& /*response*/, Json& choice) const override { return choice; }

  const std::optional<int> listed_;
  const std::vector<std::string> echoes_;
  std::map<int, std::size_t> offsets_;
};

/// Each is a text or a list of ids.
std::span<const Json> prompts_in(const Json& given) {
  if (given.is_null()) fail_field("prompt", "is missing");
  if (!given.is_string() && !given.is_array()) fail_field("prompt", "should be a string or a list");
  if (given.is_string() || given.empty() || given[0].is_number()) return {&given, 1};
  if (given.size() > engine::kMostChoices)
    fail_field("prompt", "has more than {} prompts", engine::kMostChoices);
  return given.get_ref<const Json::array_t&>();
}

}  // namespace

Answer completions(const ServedModel& model, const HttpRequest& http) {
  Body body(model, http);
  Request common = read_request(model, body);
  SamplingParams& sampling = common.sampling;
  const bool echo = body.get("echo", false);
  const std::optional<int> length = body.find<int>("max_tokens");
  sampling.max_tokens = engine::max_tokens_if_set(length);
  sampling.logprobs = read_score_count(model, body, "logprobs");
  if (echo) sampling.prompt_logprobs = std::max(sampling.prompt_logprobs, sampling.logprobs);
  if (sampling.max_tokens == 0 && !echo && !sampling.prompt_logprobs) {
    fail_field("max_tokens", "should be at least 1, unless the prompt is echoed or scored");
  }
  // Before it is copied for each prompt.
  common.prompt = {0};
  model.engine.check(common);

  std::vector<Request> requests;
  std::vector<std::string> echoes;
  const std::span<const Json> prompts = prompts_in(body.raw("prompt"));
  for (const Json& prompt : prompts) {
    Request& request = requests.emplace_back(common);
    request.prompt = read_prompt(model, body, "prompt", prompt, true);
    model.check_fits(request, "prompt", "max_tokens");
    if (!length) request.sampling.max_tokens = std::max(kUsualMaxTokens, sampling.min_tokens);
    const bool is_as_sent = prompt.is_string() && body.raw("truncate_prompt_tokens").is_null();
    if (echo)
      echoes.push_back(is_as_sent
                           ? prompt.get<std::string>()
                           : model.tokenizer.decode(request.prompt, sampling.skip_special_tokens));
  }
  auto generation =
      std::make_shared<Completions>(model, body, sampling.logprobs, std::move(echoes));
  body.warn_of_unknown();
  return Generation::start(std::move(generation), std::move(requests));
}

}  // namespace chaski::server::openai
