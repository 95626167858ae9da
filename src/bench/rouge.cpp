#include "bench/rouge.h"

#include <algorithm>
#include <set>

#include "text/python_strings.h"

namespace chaski::bench {
namespace {

using Tokens = std::vector<TokenId>;

double f_measure(std::size_t hits, std::size_t in_reply, std::size_t in_reference) {
  return hits == 0 ? 0 : 2.0 * hits / (in_reply + in_reference);
}

template <typename T>
std::size_t count_shared(std::vector<T> one, std::vector<T> other) {
  std::ranges::sort(one);
  std::ranges::sort(other);
  std::vector<T> shared;
  std::ranges::set_intersection(one, other, std::back_inserter(shared));
  return shared.size();
}

template <typename T>
double overlap(const std::vector<T>& reply, const std::vector<T>& reference) {
  return f_measure(count_shared(reply, reference), reply.size(), reference.size());
}

std::vector<std::pair<TokenId, TokenId>> pairs_in(const Tokens& tokens) {
  std::vector<std::pair<TokenId, TokenId>> pairs;
  for (std::size_t i = 1; i < tokens.size(); ++i) pairs.emplace_back(tokens[i - 1], tokens[i]);
  return pairs;
}

/// The places in `reference` of a longest common subsequence.
std::set<std::size_t> common_subsequence(const Tokens& reply, const Tokens& reference) {
  // A row of lengths at a time, and a bit for the way back from each cell.
  std::vector<int> above(reply.size() + 1), row(reply.size() + 1);
  std::vector<bool> goes_left(reply.size() * reference.size());
  for (std::size_t i = 0; i < reference.size(); ++i, above.swap(row)) {
    for (std::size_t j = 0; j < reply.size(); ++j) {
      goes_left[i * reply.size() + j] = row[j] > above[j + 1];
      row[j + 1] = reference[i] == reply[j] ? above[j] + 1 : std::max(row[j], above[j + 1]);
    }
  }
  std::set<std::size_t> places;
  for (std::size_t i = reference.size(), j = reply.size(); i > 0 && j > 0;) {
    if (reference[i - 1] == reply[j - 1]) {
      places.insert(--i);
      --j;
    } else {
      --(goes_left[(i - 1) * reply.size() + j - 1] ? j : i);
    }
  }
  return places;
}

double summary_overlap(const std::vector<Tokens>& reply, const std::vector<Tokens>& reference) {
  Tokens matched, in_reply;
  std::size_t in_reference = 0;
  for (const Tokens& sentence : reference) {
    std::set<std::size_t> places;
    for (const Tokens& other : reply) places.merge(common_subsequence(other, sentence));
    for (const std::size_t place : places) matched.push_back(sentence[place]);
    in_reference += sentence.size();
  }
  for (const Tokens& sentence : reply)
    in_reply.insert(in_reply.end(), sentence.begin(), sentence.end());
  return f_measure(count_shared(matched, in_reply), in_reply.size(), in_reference);
}

}  // namespace

Rouge rouge_of(std::string_view reply, std::string_view reference,
               const tokenizer::Tokenizer& tokenizer) {
  const auto pieces = [&](std::string_view text) {
    return tokenizer.encode(text, {.add_special = false});
  };
  const auto sentences = [&](std::string_view text) {
    std::vector<Tokens> all;
    for (const std::string_view line : text::split(text, "\n")) all.push_back(pieces(line));
    return all;
  };
  const Tokens ours = pieces(reply), theirs = pieces(reference);
  return {overlap(ours, theirs), overlap(pairs_in(ours), pairs_in(theirs)),
          f_measure(common_subsequence(ours, theirs).size(), ours.size(), theirs.size()),
          summary_overlap(sentences(reply), sentences(reference))};
}

}  // namespace chaski::bench
