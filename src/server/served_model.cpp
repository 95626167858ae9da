#include "server/served_model.h"

#include "base/error.h"
#include "base/strings.h"

namespace chaski::server {
namespace {

constexpr std::size_t kMostBytesPerToken = 256;

}  // namespace

bool ServedModel::admits(std::string_view authorization) const {
  const std::string& key = options.api_key;
  if (key.empty()) return true;
  constexpr std::string_view kScheme = "bearer ";
  if (to_lower(authorization.substr(0, kScheme.size())) != kScheme) return false;
  authorization.remove_prefix(kScheme.size());
  // The time taken must not tell how much of a guess was right.
  std::size_t difference = authorization.size() ^ key.size();
  for (std::size_t i = 0; i < authorization.size(); ++i) {
    difference |= static_cast<unsigned char>(authorization[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

std::vector<TokenId> ServedModel::encode_prompt(std::string_view field, std::string_view text,
                                                bool add_special) const {
  const int context = engine.info().max_model_len;
  if (text.size() > kMostBytesPerToken * context) {
    fail_field(field, "has {} bytes, but the maximum context length is {} tokens", text.size(),
               context);
  }
  try {
    return tokenizer.encode(text, {.add_special = add_special});
  } catch (const Error& error) {
    fail_field(field, "cannot be encoded: {}", error.what());
  }
}

void ServedModel::check_fits(const Request& request, std::string_view prompt_field,
                             std::string_view length_field) const {
  const int context = engine.info().max_model_len;
  const std::int64_t size = std::ssize(request.prompt);
  const int wanted = request.sampling.max_tokens.value_or(1);
  if (size + wanted <= context) return;
  if (size >= context) {
    fail_field(prompt_field,
               "has {} tokens, but the maximum context length is {} tokens, reply included", size,
               context);
  }
  fail_field(length_field,
             "is {} and the prompt has {} tokens, but the maximum context length is {} tokens",
             wanted, size, context);
}

}  // namespace chaski::server
