#include <algorithm>
#include <charconv>

#include <boost/beast/core/detail/base64.hpp>

#include "base/error.h"
#include "tokenizer/byte_spelling.h"
#include "tokenizer/formats/readers.h"
#include "tokenizer/formats/splittings.h"

namespace chaski::tokenizer {
namespace {

namespace base64 = boost::beast::detail::base64;

std::vector<std::string_view> filled_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    if (end > 0) lines.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

}  // namespace

std::string from_base64(std::string_view digits) {
  std::string bytes(digits.size(), '\0');
  bytes.resize(base64::decode(bytes.data(), digits.data(), digits.size()).first);
  return bytes;
}

bool is_tiktoken(std::string_view bytes) {
  // A SentencePiece model starts with a line feed, and has control bytes after it.
  return bytes.substr(0, 64).find("= 0") != std::string_view::npos;
}

Tokenizer::Definition read_tiktoken(std::string_view bytes, const std::string& source) {
  Tokenizer::Definition definition(source);
  for (const std::string_view line : filled_lines(bytes)) {
    const std::size_t space = line.find(' ');
    int rank = -1;
    if (space != std::string_view::npos)
      std::from_chars(line.data() + space + 1, line.data() + line.size(), rank);
    if (rank < 0)
      fail("{} is damaged: a line should be a token and its rank, not {:?}", source,
           line.substr(0, 60));
    Vocabulary::Entry entry{.score = static_cast<float>(-rank), .mergeable = true};
    append_byte_level(from_base64(line.substr(0, space)), entry.spelling);
    definition.vocabulary.set(rank, std::move(entry));
  }
  definition.pre_tokenizer = find_splitting("llama3")->pre_tokenizer();
  definition.bpe.ignore_merges = true;
  definition.decoder.byte_level = true;
  return definition;
}

Tokenizer::Definition read_vocabulary_and_merges(const Fields& ids, std::string_view merges,
                                                 std::string_view family) {
  const bool is_qwen = family.starts_with("qwen");
  if (!is_qwen && !family.starts_with("gpt2")) {
    fail("{} does not say how a \"{:.60}\" tokenizer cuts text; add the model's tokenizer.json",
         ids.source(), family);
  }
  Tokenizer::Definition definition(ids.source());
  for (const std::string& spelling : ids.keys()) {
    definition.vocabulary.set(ids.require<std::int64_t>(spelling),
                              {.spelling = spelling, .mergeable = true});
  }
  const std::vector<std::string_view> lines = filled_lines(merges);
  definition.bpe.merges.emplace(lines.size());
  for (const std::string_view line : lines) {
    if (!line.starts_with("#version")) definition.bpe.merges->add(line, definition.vocabulary);
  }
  if (is_qwen) definition.normalizer.steps.emplace_back(UnicodeForm::Nfc);
  definition.pre_tokenizer = find_splitting(is_qwen ? "qwen2" : "gpt-2")->pre_tokenizer();
  definition.decoder.byte_level = true;
  return definition;
}

}  // namespace chaski::tokenizer
