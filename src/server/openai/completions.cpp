#include "base/error.h"
#include "engine/request_check.h"
#include "engine/unset_values.h"
#include "server/openai/generation.h"
#include "server/openai/infill.h"
#include "server/openai/request_fields.h"
#include "server/openai/routes.h"

namespace chaski::server::openai {
namespace {

constexpr int kDefaultMaxTokens = 16;
// A request has its prompt and the tokens that are penalised, and the response has the prompt too.
constexpr std::uint64_t kCopiesOfPrompt = 3;

class Completions final : public Generation {
 public:
  Completions(const ServedModel& model, Body& body, std::optional<int> listed,
              std::vector<std::string> echoes)
      : Generation(model, body, {"cmpl-", "text_completion", "text_completion", true}),
        listed_(listed),
        echoes_(std::move(echoes)) {}

 private:
  bool write_choice(const Piece& piece, Json& choice) override {
    const bool echoes = piece.is_first && !echoes_.empty();
    choice["text"] = echoes ? echoes_[piece.prompt_index] + piece.added.text : piece.added.text;
    return !piece.added.text.empty();
  }

  void append_scores(const Piece& piece, HttpResponse& response) override {
    if (!listed_) return response.append("null");
    const bool echoes = piece.is_first && !echoes_.empty();
    scores().append_lists(echoes ? std::optional(piece.prompt.tokens[0]) : std::nullopt,
                          echoes ? piece.prompt.scores : std::span<const TokenScore>(),
                          piece.added.scores, *listed_, offsets_[piece.index], response);
  }

  std::uint64_t echo_bytes(int prompt_index, std::size_t prompt_size) const override {
    if (echoes_.empty()) return 0;
    return echoes_[prompt_index].size() +
           (listed_ ? prompt_size * ScoreWriter::planned_bytes(*listed_) : 0);
  }

  const std::optional<int> listed_;
  const std::vector<std::string> echoes_;
  std::map<int, std::size_t> offsets_;
};

/// Each is a text or a list of ids.
std::span<const Json> prompts_in(const Json& given) {
  if (given.is_null()) fail_field("prompt", "is missing");
  if (!given.is_string() && !given.is_array()) fail_field("prompt", "should be a string or a list");
  if (given.is_string() || given.empty() || given[0].is_number()) return {&given, 1};
  if (given.size() > engine::kMaxChoices)
    fail_field("prompt", "has more than {} prompts", engine::kMaxChoices);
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
  const std::optional<Infill> infill = read_infill(model, body, sampling);
  if (!length) sampling.max_tokens = std::max(kDefaultMaxTokens, sampling.min_tokens);
  common.prompt = {0};
  const engine::PreparedRequest shared = model.engine.prepare(common);
  const std::span<const Json> prompts = prompts_in(body.raw("prompt"));
  model.check_reply_count(prompts.size(), sampling.n);

  std::vector<engine::PreparedRequest> requests;
  std::vector<std::string> echoes;
  for (const Json& prompt : prompts) {
    std::vector<TokenId> ids = infill ? infill->prompt_for(model, prompt)
                                      : read_prompt(model, body, "prompt", prompt, true);
    // A prompt that is only scored may fill the context.
    if (sampling.max_tokens != 0 || std::ssize(ids) > model.engine.info().max_model_len)
      model.check_fits("prompt", ids);
    body.memory().add(kCopiesOfPrompt * ids.size() * sizeof(TokenId));
    const std::vector<TokenId>& tokens =
        requests.emplace_back(model.engine.prepare_like(shared, std::move(ids))).prompt;
    const bool is_as_sent = prompt.is_string() && body.raw("truncate_prompt_tokens").is_null();
    if (echo)
      echoes.push_back(is_as_sent
                           ? prompt.get<std::string>()
                           : model.decode(tokens, sampling.skip_special_tokens, body.memory()));
  }
  auto generation =
      std::make_shared<Completions>(model, body, sampling.logprobs, std::move(echoes));
  body.warn_of_unknown();
  return Generation::start(std::move(generation), std::move(requests));
}

}  // namespace chaski::server::openai
