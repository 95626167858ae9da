#include "tokenizer/vocabulary.h"

#include <cmath>

#include "base/error.h"

namespace chaski::tokenizer {
namespace {

// Far above any published vocabulary; it bounds the memory that one wild id can claim.
constexpr std::int64_t kMaxTokens = 1 << 22;

std::uint32_t hash_of(std::string_view spelling) {
  return std::hash<std::string_view>()(spelling);
}

}  // namespace

void Vocabulary::set(std::int64_t token, Entry entry) {
  if (token < 0 || token >= kMaxTokens) {
    fail("{}: the token id {} is not between 0 and {}", source_, token, kMaxTokens - 1);
  }
  if (std::isnan(entry.score)) fail("{}: the score of token {} is not a number", source_, token);
  if (token >= size()) entries_.resize(token + 1);
  entries_[token] = std::move(entry);

  const std::string& spelling = entries_[token].spelling;
  if (spelling.empty()) return;
  if (++used_slots_ * 2 > index_.size()) grow_index();
  const std::uint32_t hash = hash_of(spelling);
  index_[slot_for(spelling, hash)] = {hash, static_cast<TokenId>(token)};
}

std::optional<TokenId> Vocabulary::find(std::string_view spelling) const {
  const TokenId token = index_[slot_for(spelling, hash_of(spelling))].token;
  return token < 0 ? std::nullopt : std::optional(token);
}

std::optional<TokenId> Vocabulary::find_mergeable(std::string_view spelling) const {
  const std::optional<TokenId> token = find(spelling);
  return token && entries_[*token].mergeable ? token : std::nullopt;
}

std::size_t Vocabulary::slot_for(std::string_view spelling, std::uint32_t hash) const {
  const std::size_t mask = index_.size() - 1;
  for (std::size_t place = hash & mask;; place = (place + 1) & mask) {
    const Slot& slot = index_[place];
    if (slot.token < 0 || (slot.hash == hash && entries_[slot.token].spelling == spelling)) {
      return place;
    }
  }
}

void Vocabulary::grow_index() {
  std::vector<Slot> larger(index_.size() * 2);
  const std::size_t mask = larger.size() - 1;
  for (const Slot& slot : index_) {
    if (slot.token < 0) continue;
    std::size_t place = slot.hash & mask;
    while (larger[place].token >= 0) place = (place + 1) & mask;
    larger[place] = slot;
  }
  index_ = std::move(larger);
}

}  // namespace chaski::tokenizer
