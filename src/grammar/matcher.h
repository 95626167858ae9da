#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <optional>
#include <vector>

#include "grammar/budget.h"
#include "grammar/interner.h"
#include "grammar/token_index.h"

namespace chaski::grammar {

/// Follows a grammar token by token, and keeps the masks that it has worked out. Requests and
/// threads may share one. `after` and `append_mask` throw an Error for a grammar that takes too
/// much work or memory.
class Matcher {
 public:
  using State = int;
  static constexpr State kStart = Automaton::kStart;
  static constexpr State kDead = Automaton::kDead;

  /// Refuses a grammar that no text matches.
  Matcher(Grammar grammar, Term root, std::shared_ptr<const TokenIndex> index,
          std::shared_ptr<Account> account = std::make_shared<Account>(std::make_shared<Budget>()),
          bool is_exact = true);
  ~Matcher();
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;

  State after(State state, TokenId token);
  /// Adds the mask of the tokens that may follow to the end of `words`.
  void append_mask(State state, std::vector<std::uint32_t>& words);
  /// These two neither wait nor throw.
  bool may_end(State state) const;
  bool must_end(State state) const;

  /// If not, the grammar allows more than its schemas do, and a finished reply must be checked.
  bool is_exact() const { return is_exact_; }
  std::size_t bytes() const { return account_->bytes(); }

 private:
  struct Masks {
    Interner<std::uint32_t> distinct;
    std::pmr::vector<int> of_state;
  };

  template <typename Work>
  auto locked(const Work& work);
  void release(Account::Demand demand);

  const std::shared_ptr<const TokenIndex> index_;
  const std::shared_ptr<Account> account_;
  const bool is_exact_;
  std::optional<Automaton> automaton_;  ///< until it is evicted
  std::optional<Masks> masks_;
  bool may_be_empty_ = false;
};

}  // namespace chaski::grammar
