#include "grammar/matcher.h"

#include <algorithm>
#include <mutex>
#include <span>
#include <utility>

#include "base/error.h"

namespace chaski::grammar {
namespace {

using Demand = Account::Demand;

// For one call, during which other requests wait. A step takes a few nanoseconds.
constexpr std::int64_t kMaxWork = 16'000'000;
// A cache is cleared once it has passed either: a part of the budget, or a size.
constexpr int kMaxCacheShare = 8;
constexpr std::uint64_t kMaxCacheBytes = 16 << 20;

// Any state but kDead and kStart is the automaton's saved number, followed by these bits.
constexpr int kMayEnd = 1, kMustEnd = 2, kFlagBits = 2;

int saved_number(Matcher::State state) {
  return state <= Matcher::kStart ? state : state >> kFlagBits;
}

}  // namespace

Matcher::Matcher(Grammar grammar, Term root, std::shared_ptr<const TokenIndex> index,
                 std::shared_ptr<Account> account, bool is_exact)
    : index_(std::move(index)), account_(std::move(account)), is_exact_(is_exact) {
  if (!grammar.prune(root)) fail("no text can match it");
  automaton_.emplace(std::move(grammar), root, account_->kept(), account_->cache());
  if (automaton_->must_end(kStart)) fail("only the empty text matches it");
  may_be_empty_ = automaton_->may_end(kStart);
  std::vector<std::uint32_t> first;
  append_mask(kStart, first);
  account_->on_demand([this](Demand demand) { release(demand); });
}

Matcher::~Matcher() {
  account_->on_demand(nullptr);
  account_->evict();
}

void Matcher::release(Demand demand) {
  masks_.reset();
  if (automaton_) automaton_->clear();
  if (demand == Demand::Everything) automaton_.reset();
}

/// If `work` finds no memory, it runs again with an empty cache before any request has to fail.
template <typename Work>
auto Matcher::locked(const Work& work) {
  const std::lock_guard lock(*account_);
  if (account_->is_evicted()) throw OverBudget(account_->limit());
  if (account_->cache_bytes() > std::min(kMaxCacheBytes, account_->limit() / kMaxCacheShare))
    release(Demand::Cache);
  automaton_->allow_work(kMaxWork);
  for (const bool is_first_try : {true, false}) {
    account_->set_has_spare_cache(is_first_try);
    try {
      return work();
    } catch (const OverBudget&) {
      release(Demand::Cache);
      account_->meet_demand();
      if (account_->is_evicted()) break;
    } catch (const Error&) {
      release(Demand::Cache);
      throw;
    }
  }
  account_->evict();
  throw OverBudget(account_->limit());
}

Matcher::State Matcher::after(State state, TokenId token) {
  if (state == kDead || index_->bytes_of(token).empty()) return kDead;
  return locked([&] {
    Automaton::State reached = automaton_->restore(saved_number(state));
    for (const unsigned char byte : index_->bytes_of(token))
      reached = automaton_->after(reached, byte);
    const int saved = automaton_->save(reached);
    if (saved <= kStart) return saved;
    return saved << kFlagBits | (automaton_->may_end(reached) ? kMayEnd : 0) |
           (automaton_->must_end(reached) ? kMustEnd : 0);
  });
}

void Matcher::append_mask(State state, std::vector<std::uint32_t>& words) {
  locked([&] {
    const Automaton::State at = automaton_->restore(saved_number(state));
    if (!masks_)
      masks_.emplace(Masks{Interner<std::uint32_t>(account_->cache()),
                           std::pmr::vector<int>(account_->cache())});
    if (at >= std::ssize(masks_->of_state)) masks_->of_state.resize(at + 1, -1);
    int& known = masks_->of_state[at];
    if (known < 0) known = masks_->distinct.intern(index_->allowed(*automaton_, at));
    const std::span<const std::uint32_t> mask = masks_->distinct[known];
    words.insert(words.end(), mask.begin(), mask.end());
  });
}

bool Matcher::may_end(State state) const {
  return state == kStart ? may_be_empty_ : (state & kMayEnd) != 0;
}

bool Matcher::must_end(State state) const {
  return state == kDead || (state & kMustEnd) != 0;
}

}  // namespace chaski::grammar
