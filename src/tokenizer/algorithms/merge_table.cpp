#include "tokenizer/algorithms/merge_table.h"

#include <bit>

#include "base/error.h"
#include "base/random.h"

namespace chaski::tokenizer {

MergeTable::MergeTable(std::size_t count) : slots_(std::bit_ceil(count + count / 2 + 1)) {}

void MergeTable::add(std::string_view left, std::string_view right, const Vocabulary& vocabulary) {
  ensure(count_ + 1 < slots_.size(), "the merge table has room");
  const auto token_for = [&](std::string_view spelling) {
    const std::optional<TokenId> token = vocabulary.find(spelling);
    if (!token) {
      fail("{}: merge {} needs \"{:.60}\", which is not in the vocabulary", vocabulary.source(),
           count_, spelling);
    }
    return *token;
  };
  const Slot slot{
      token_for(left), token_for(right), {count_, token_for(std::string(left).append(right))}};
  slots_[slot_for(slot.left, slot.right)] = slot;
  ++count_;
}

void MergeTable::add(std::string_view pair, const Vocabulary& vocabulary) {
  const std::size_t space = pair.find(' ', 1);
  if (space == std::string_view::npos) {
    fail("{}: merge {} should be two tokens and a space between them, not \"{:.60}\"",
         vocabulary.source(), count_, pair);
  }
  add(pair.substr(0, space), pair.substr(space + 1), vocabulary);
}

std::vector<std::pair<TokenId, TokenId>> MergeTable::pairs() const {
  std::vector<std::pair<TokenId, TokenId>> by_rank(count_, {-1, -1});
  for (const Slot& slot : slots_) {
    if (slot.left >= 0) by_rank[slot.merge.rank] = {slot.left, slot.right};
  }
  std::erase(by_rank, std::pair(-1, -1));  // of merges that were listed twice
  return by_rank;
}

std::size_t MergeTable::slot_for(TokenId left, TokenId right) const {
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t place = random_bits(left, right) & mask;; place = (place + 1) & mask) {
    const Slot& slot = slots_[place];
    if (slot.left < 0 || (slot.left == left && slot.right == right)) return place;
  }
}

}  // namespace chaski::tokenizer
