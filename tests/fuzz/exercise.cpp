#include "fuzz/exercise.h"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/random.h"
#include "grammar/compiler.h"
#include "grammar/reply_check.h"
#include "support/scratch_folder.h"
#include "text/utf8.h"

namespace chaski::testing {

std::filesystem::path as_file(std::string_view name, std::string_view bytes) {
  static const ScratchFolder folder;
  return folder.write(name, bytes);
}

void exercise(const checkpoint::Tensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (tensor.bytes.empty()) continue;
    const std::span file = tensor.file->bytes();
    ensure(tensor.bytes.data() >= file.data() &&
               std::cmp_less_equal(tensor.bytes.size(),
                                   std::to_address(file.end()) - tensor.bytes.data()),
           "a tensor lies inside its file");
  }
}

void exercise(const tokenizer::Tokenizer& tokenizer) {
  std::vector<TokenId> tokens = tokenizer.encode("<s> The 驿站's 12345\r\n  re\u0301sumé</s>🦩");
  ensure(std::ranges::all_of(tokens,
                             [&](TokenId token) { return token >= 0 && token < tokenizer.size(); }),
         "ids are in the vocabulary");
  for (TokenId token = 0; token < std::min(tokenizer.size(), 300); ++token) tokens.push_back(token);
  ensure(!text::find_invalid_utf8(tokenizer.decode(tokens)), "decoded text is UTF-8");
}

void exercise(const StructuredOutput& format, std::uint64_t seed) {
  constexpr int kBytes = 256, kLongest = 200;
  static const auto bytes =
      std::make_shared<tokenizer::Tokenizer>(tokenizer::Tokenizer::of_bytes());
  const auto matcher = grammar::Compiler(bytes, kBytes).matcher_for(format);
  grammar::Matcher::State state = grammar::Matcher::kStart;
  std::string reply;
  while (reply.size() < kLongest && !matcher->must_end(state)) {
    std::vector<std::uint32_t> mask;
    matcher->append_mask(state, mask);
    std::vector<TokenId> allowed;
    for (TokenId token = 0; token < kBytes; ++token) {
      if ((mask[token / 32] >> token % 32 & 1) != 0) allowed.push_back(token);
    }
    ensure(!allowed.empty(), "a reply that cannot end can go on");
    const TokenId token = allowed[random_bits(seed, reply.size()) % allowed.size()];
    reply += static_cast<char>(token);
    state = matcher->after(state, token);
    ensure(state != grammar::Matcher::kDead, "a mask allows only what the grammar does");
  }
  if (!matcher->may_end(state)) return;
  ensure(!text::find_invalid_utf8(reply), "a reply is UTF-8");
  ensure(!format.json_schema || Json::accept(reply), "a reply to a schema is JSON");
  // The check may also give up, and its dialect of patterns differs in corners.
  const std::optional<std::string> miss = grammar::find_miss(format, reply);
  ensure(!matcher->is_exact() || !miss || miss->find(" fails \"") == std::string::npos ||
             miss->find("pattern") != std::string::npos,
         "a reply to an exact grammar passes the check");
}

}  // namespace chaski::testing
