#include "server/openai/infill.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "server/request_cost.h"
#include "text/marked_text.h"

namespace chaski::server::openai {
namespace {

/// Each marker stands before its part. Without one for the middle, the suffix comes first.
struct InfillMarkers {
  std::string_view prefix, suffix, middle;
};

constexpr auto kInfillMarkers = std::to_array<InfillMarkers>({
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},     // Qwen, CodeGemma, Granite 4
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},           // StarCoder, Granite 3
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},     // DeepSeek
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},  // GLM
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                             // Code Llama
    {"[PREFIX]", "[SUFFIX]", ""},                               // Codestral
});

// An instruct model's own end token is seldom the one that it ends a middle with.
constexpr auto kMiddleEnds = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|fim_pad|>", "<fim_pad>", "<|file_sep|>", "<file_sep>",
     "<|file_separator|>", "<|repo_name|>", "▁<EOT>"});

bool is_infill_token(std::string_view spelling) {
  return std::ranges::count(kMiddleEnds, spelling) > 0 ||
         std::ranges::any_of(kInfillMarkers, [&](const InfillMarkers& one) {
           return spelling == one.prefix || spelling == one.suffix || spelling == one.middle;
         });
}

void append_code(const ServedModel& model, const char* field, const std::string& code,
                 std::vector<TokenId>& tokens) {
  model.check_may_fit(field, code);
  Reservation scratch(model.memory.requests);
  scratch.cover(encoding_bytes(code));
  const std::vector<TokenId> ids = model.tokenizer.encode_marked(
      text::MarkedText(code),
      [&](TokenId token) { return is_infill_token(model.tokenizer.spelling(token)); },
      {.add_special = false, .max_word_length = kMaxWordLength});
  tokens.insert(tokens.end(), ids.begin(), ids.end());
}

}  // namespace

std::vector<TokenId> Infill::prompt_for(const ServedModel& model, const Json& prefix) const {
  if (!prefix.is_string()) fail_field("prompt", "should be text when there is a suffix");
  std::vector<TokenId> tokens = before;
  append_code(model, "prompt", prefix.get_ref<const std::string&>(), tokens);
  tokens.insert(tokens.end(), after.begin(), after.end());
  return tokens;
}

std::optional<Infill> read_infill(const ServedModel& model, Body& body, SamplingParams& sampling) {
  const auto suffix = body.get<std::string>("suffix", "");
  if (suffix.empty()) return std::nullopt;
  if (body.get("echo", false) || !body.raw("truncate_prompt_tokens").is_null())
    fail_field("suffix", "cannot go with echo or truncate_prompt_tokens");
  const tokenizer::Tokenizer& tokenizer = model.tokenizer;
  const auto* markers = std::ranges::find_if(kInfillMarkers, [&](const InfillMarkers& one) {
    return tokenizer.find(one.prefix) && tokenizer.find(one.suffix) &&
           (one.middle.empty() || tokenizer.find(one.middle));
  });
  if (markers == kInfillMarkers.end())
    fail_field("suffix", "needs a model whose vocabulary has fill-in-the-middle tokens");

  Infill infill;
  if (body.get("add_special_tokens", true)) infill.before = tokenizer.start_tokens();
  std::vector<TokenId>& around_suffix = markers->middle.empty() ? infill.before : infill.after;
  around_suffix.push_back(tokenizer.find(markers->suffix).value());
  append_code(model, "suffix", suffix, around_suffix);
  infill.before.push_back(tokenizer.find(markers->prefix).value());
  if (!markers->middle.empty()) infill.after.push_back(tokenizer.find(markers->middle).value());

  std::vector<std::string_view> ends(kMiddleEnds.begin(), kMiddleEnds.end());
  ends.insert(ends.end(), {markers->prefix, markers->suffix});
  for (const std::string_view end : ends) {
    if (const auto token = tokenizer.find(end); token && !sampling.ignore_eos)
      sampling.stop_token_ids.push_back(*token);
  }
  return infill;
}

}  // namespace chaski::server::openai
