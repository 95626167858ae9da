#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "chaski/error.h"

namespace chaski::grammar {

class Account;
class Matcher;

inline constexpr std::uint64_t kDefaultBudgetBytes = 128 << 20;

/// An Account could not have the memory that it asked for.
class OverBudget : public Error {
 public:
  explicit OverBudget(std::uint64_t limit);
};

/// The memory that matchers share, and the latest matchers by their source.
///
/// Past the limit it drops idle matchers, then clears the caches of live ones, and last evicts the
/// largest. It never waits for a matcher that another thread is in: that thread frees the memory at
/// its next allocation, or as it leaves.
class Budget {
 public:
  std::uint64_t limit() const { return limit_; }
  void set_limit(std::uint64_t bytes);
  std::uint64_t bytes() const { return bytes_; }

  /// Null if none is kept, or if it has grown so much that a new one is better.
  std::shared_ptr<Matcher> find(std::string_view source);
  void keep(std::shared_ptr<Account> account, std::pmr::string source,
            std::shared_ptr<Matcher> matcher);
  /// Kept matchers own this budget, so it lives until they are forgotten.
  void forget_all();

 private:
  friend class Account;

  struct Entry {
    std::shared_ptr<Account> account;
    std::pmr::string source;  ///< in the account's memory
    std::shared_ptr<Matcher> matcher;
    std::uint64_t first_bytes;
  };

  bool drop_idle_matcher();
  /// Frees memory until `bytes` more fit. Returns false if `asker` must give way instead.
  bool make_room(const Account& asker, std::uint64_t bytes);

  std::atomic<std::uint64_t> limit_ = kDefaultBudgetBytes, bytes_ = 0;
  std::recursive_mutex mutex_;  ///< dropping a matcher closes its account
  std::vector<Account*> accounts_;
  std::list<Entry> latest_;
};

/// One matcher's memory, from the start of its compilation, and the lock on it.
class Account {
 public:
  /// What the budget wants back.
  enum class Demand { Nothing, Cache, Everything };

  explicit Account(std::shared_ptr<Budget> budget);
  ~Account();
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;

  /// For what cannot be made again. Both resources throw OverBudget.
  std::pmr::memory_resource* kept() { return &kept_; }
  std::pmr::memory_resource* cache() { return &cache_; }
  std::uint64_t cache_bytes() const { return cache_.bytes; }
  std::uint64_t bytes() const { return kept_.bytes + cache_.bytes; }
  std::uint64_t limit() const { return budget_->limit(); }

  /// For memory that is allocated elsewhere. What is not refunded counts until the account ends.
  void charge(std::uint64_t bytes) { charge(kept_, bytes); }
  void refund(std::uint64_t bytes) { refund(kept_, bytes); }

  /// Any thread may call `release`, with this account locked. It must not allocate.
  void on_demand(std::function<void(Demand)> release);
  /// While its cache holds more than the current call needs, it evicts no other matcher.
  void set_has_spare_cache(bool has) { has_spare_cache_ = has; }
  void evict() { demand_ = Demand::Everything; }
  bool is_evicted() const { return demand_ == Demand::Everything; }

  /// Threads get the lock in the order that they came, so none waits for more than a call of each.
  void lock();
  void unlock();
  /// Gives the budget what it has demanded. The caller has the lock.
  void meet_demand();

 private:
  friend class Budget;

  struct Resource final : std::pmr::memory_resource {
    explicit Resource(Account& owner) : account(owner) {}

    void* do_allocate(std::size_t size, std::size_t alignment) override;
    void do_deallocate(void* block, std::size_t size, std::size_t alignment) override;
    bool do_is_equal(const memory_resource& other) const noexcept override {
      return this == &other;
    }

    Account& account;
    std::atomic<std::uint64_t> bytes = 0;
  };

  void charge(Resource& resource, std::uint64_t bytes);
  void refund(Resource& resource, std::uint64_t bytes);
  /// Meets the demand at once, unless another thread has the lock.
  void demand(Demand demand);
  /// What it holds once it has met the demand.
  std::uint64_t staying_bytes() const;

  const std::shared_ptr<Budget> budget_;
  Resource kept_{*this}, cache_{*this};
  std::function<void(Demand)> release_;
  std::atomic<Demand> demand_ = Demand::Nothing;
  std::atomic<bool> has_spare_cache_ = false;
  std::atomic<std::uint32_t> next_ticket_ = 0, serving_ = 0;
};

}  // namespace chaski::grammar
