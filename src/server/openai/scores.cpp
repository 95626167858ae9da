#include "server/openai/scores.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "text/python_strings.h"
#include "text/utf8.h"

namespace chaski::server::openai {
namespace {

double floored(float logprob) {
  return std::max(logprob, -9999.0F);
}

std::span<const TokenLogprob> likeliest(const TokenScore& score, std::size_t most) {
  return std::span(score.top).first(std::min(most, score.top.size()));
}

}  // namespace

std::string ScoreWriter::spell(TokenId token) const {
  if (spells_ids_) return fmt::format("token_id:{}", token);
  const std::string_view bytes = tokenizer_.bytes_of(token);
  if (!text::find_invalid_utf8(bytes)) return std::string(bytes);
  std::string spelling = "bytes:";
  for (const unsigned char byte : bytes) spelling += fmt::format("\\x{:02x}", byte);
  return spelling;
}

void ScoreWriter::add_to_lists(const TokenScore& score, bool is_scored, int most_listed,
                               std::size_t& offset, Json& lists) const {
  Json top;
  if (is_scored) {
    // Of two tokens that are spelled alike, the likelier stays.
    for (const auto& [token, logprob] : likeliest(score, most_listed))
      top.emplace(spell(token), floored(logprob));
    top.emplace(spell(score.token), floored(score.logprob));
  }
  lists["tokens"].push_back(spell(score.token));
  lists["token_logprobs"].push_back(is_scored ? Json(floored(score.logprob)) : Json());
  lists["top_logprobs"].push_back(std::move(top));
  lists["text_offset"].push_back(offset);
  offset += text::count_characters(tokenizer_.bytes_of(score.token));
}

Json ScoreWriter::for_chat(std::span<const TokenScore> scores) const {
  const auto entry = [&](TokenId token, float logprob) {
    const std::string_view bytes = tokenizer_.bytes_of(token);
    return Json{{"token", spell(token)},
                {"logprob", floored(logprob)},
                {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const TokenScore& score : scores) {
    Json& top = content.emplace_back(entry(score.token, score.logprob))["top_logprobs"] =
        Json::array();
    for (const auto& [token, logprob] : score.top) top.push_back(entry(token, logprob));
  }
  return {{"content", std::move(content)}};
}

Json ScoreWriter::for_prompt(std::span<const TokenScore> scores, int most_listed) const {
  Json list = Json::array({nullptr});
  for (const TokenScore& score : scores) {
    Json& by_id = list.emplace_back();
    const auto add = [&](TokenId token, float logprob, int rank) {
      by_id[std::to_string(token)] = {
          {"logprob", floored(logprob)}, {"rank", rank}, {"decoded_token", spell(token)}};
    };
    add(score.token, score.logprob, score.rank);
    for (int rank = 1; const auto& [token, logprob] : likeliest(score, most_listed))
      add(token, logprob, rank++);
  }
  return list;
}

}  // namespace chaski::server::openai
