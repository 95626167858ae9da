#include "server/openai/scores.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json_text.h"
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

void ScoreWriter::append_lists(std::optional<TokenId> first, std::span<const TokenScore> prompt,
                               std::span<const TokenScore> reply, int max_listed,
                               std::size_t& offset, HttpResponse& response) const {
  const TokenScore unscored{.token = first.value_or(0)};
  const auto append_list = [&](std::string_view opening, const auto& value_of) {
    response.append(opening);
    std::string_view separator;
    for (const auto scores : {std::span(&unscored, first ? 1 : 0), prompt, reply}) {
      for (const TokenScore& score : scores) {
        response.append(std::exchange(separator, ","));
        response.append(json_text(value_of(score)));
      }
    }
  };
  append_list(R"({"tokens":[)", [&](const TokenScore& score) { return spell(score.token); });
  append_list(R"(],"token_logprobs":[)", [&](const TokenScore& score) {
    return &score == &unscored ? Json() : Json(floored(score.logprob));
  });
  append_list(R"(],"top_logprobs":[)", [&](const TokenScore& score) {
    Json top;
    if (&score == &unscored) return top;
    // Of two tokens that are spelled alike, the likelier stays.
    for (const auto& [token, logprob] : likeliest(score, max_listed))
      top.emplace(spell(token), floored(logprob));
    top.emplace(spell(score.token), floored(score.logprob));
    return top;
  });
  append_list(R"(],"text_offset":[)", [&](const TokenScore& score) {
    return std::exchange(offset, offset + text::count_characters(tokenizer_.bytes_of(score.token)));
  });
  response.append("]}");
}

void ScoreWriter::append_for_chat(std::span<const TokenScore> scores,
                                  HttpResponse& response) const {
  const auto entry = [&](TokenId token, float logprob) {
    const std::string_view bytes = tokenizer_.bytes_of(token);
    return Json{{"token", spell(token)},
                {"logprob", floored(logprob)},
                {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
  };
  response.append(R"({"content":[)");
  for (const TokenScore& score : scores) {
    Json own = entry(score.token, score.logprob);
    Json& top = own["top_logprobs"] = Json::array();
    for (const auto& [token, logprob] : score.top) top.push_back(entry(token, logprob));
    if (&score != scores.data()) response.append(",");
    response.append(json_text(own));
  }
  response.append("]}");
}

void ScoreWriter::append_for_prompt(std::span<const TokenScore> scores, int max_listed,
                                    HttpResponse& response) const {
  response.append("[null");
  for (const TokenScore& score : scores) {
    Json by_id;
    const auto add = [&](TokenId token, float logprob, int rank) {
      by_id[std::to_string(token)] = {
          {"logprob", floored(logprob)}, {"rank", rank}, {"decoded_token", spell(token)}};
    };
    add(score.token, score.logprob, score.rank);
    for (int rank = 1; const auto& [token, logprob] : likeliest(score, max_listed))
      add(token, logprob, rank++);
    response.append("," + json_text(by_id));
  }
  response.append("]");
}

}  // namespace chaski::server::openai
