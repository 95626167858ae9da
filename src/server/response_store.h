#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "server/memory_budget.h"

namespace chaski::server {

/// The latest responses, for requests that go on from one. They are only in memory, and take up to
/// an eighth of a budget. Any thread may use it.
class ResponseStore {
 public:
  /// Only a request of the same scope, which stands for its API key, finds a response.
  using Key = std::pair<std::uint64_t, std::string>;

  struct Stored {
    std::string input;     ///< a JSON list of all items that it answered
    std::string response;  ///< as it was sent

    std::size_t size() const { return input.size() + response.size(); }
  };

  /// `budget` must outlive this and all that `find` returns.
  explicit ResponseStore(MemoryBudget& budget) : budget_(budget) {}

  /// It drops those that were used longest ago. One that cannot fit even so is not kept.
  void keep(const Key& key, Stored stored);
  /// Null if there is none.
  std::shared_ptr<const Stored> find(const Key& key);
  void erase(const Key& key);

 private:
  struct Entry {
    Entry(Key name, Stored texts, MemoryBudget& budget)
        : key(std::move(name)), stored(std::move(texts)), memory(budget) {}

    Key key;
    Stored stored;
    Reservation memory;
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  void drop(Entries::iterator entry);

  MemoryBudget& budget_;
  std::mutex mutex_;
  Entries entries_;  ///< the last to be used is first
  std::map<Key, Entries::iterator> by_key_;
  std::uint64_t bytes_ = 0;
};

}  // namespace chaski::server
