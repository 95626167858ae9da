#pragma once

#include "server/openai/body.h"

// The fields that completions and chat share.
namespace chaski::server::openai {

/// All of a request but its prompt, its length and its scores. Unset fields take the model's
/// values.
Request read_request(const ServedModel& model, Body& body);

/// The length that the field allows a reply. The context may leave less.
std::optional<int> read_max_tokens(Body& body, const std::string& key);

/// How many of the likeliest tokens to list.
std::optional<int> read_score_count(const ServedModel& model, Body& body, const std::string& key);

/// How many of a prompt's last tokens `truncate_prompt_tokens` keeps.
std::optional<int> read_kept_tokens(const ServedModel& model, Body& body,
                                    std::optional<int> max_tokens);
void keep_last_tokens(std::vector<TokenId>& tokens, std::optional<int> kept);

/// Encodes `prompt` if it is text, and applies `truncate_prompt_tokens`.
std::vector<TokenId> read_prompt(const ServedModel& model, Body& body, const std::string& field,
                                 const Json& prompt, bool usually_adds_special);

}  // namespace chaski::server::openai
