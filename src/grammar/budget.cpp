#include "grammar/budget.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/units.h"

namespace chaski::grammar {
namespace {

constexpr std::size_t kMaxKept = 64;
// The part of the limit by which a kept matcher may grow. Replies add saved states for ever.
constexpr int kMaxGrowthShare = 16;
// Larger blocks bypass malloc, which would hold on to them in the arena of each thread.
constexpr std::size_t kMinMappedBytes = 32 << 10;

/// What a block takes from the system, with malloc's header or in whole pages.
std::size_t footprint(std::size_t size) {
  static const std::size_t page = sysconf(_SC_PAGESIZE);
  return size < kMinMappedBytes ? round_up<std::size_t>(size + 16, 16) : round_up(size, page);
}

}  // namespace

OverBudget::OverBudget(std::uint64_t limit)
    : Error(fmt::format("its grammar is the largest in use, and all of them together may take {}; "
                        "simplify it, or try again later",
                        format_bytes(limit))) {}

void Budget::set_limit(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  limit_ = bytes;
  while (bytes_ > limit_ && drop_idle_matcher()) {
  }
}

std::shared_ptr<Matcher> Budget::find(std::string_view source) {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(latest_, [&](const Entry& entry) { return entry.source == source; });
  if (found == latest_.end()) return nullptr;
  if (found->account->is_evicted() ||
      found->account->kept_.bytes > found->first_bytes + limit_ / kMaxGrowthShare) {
    latest_.erase(found);
    return nullptr;
  }
  latest_.splice(latest_.begin(), latest_, found);
  return found->matcher;
}

void Budget::keep(std::shared_ptr<Account> account, std::pmr::string source,
                  std::shared_ptr<Matcher> matcher) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t bytes = account->kept_.bytes;
  latest_.push_front({std::move(account), std::move(source), std::move(matcher), bytes});
  if (latest_.size() > kMaxKept) latest_.pop_back();
}

void Budget::forget_all() {
  const std::lock_guard lock(mutex_);
  latest_.clear();
}

bool Budget::drop_idle_matcher() {
  const auto idle = std::find_if(latest_.rbegin(), latest_.rend(), [](const Entry& entry) {
    return entry.matcher.use_count() == 1 || entry.account->is_evicted();
  });
  if (idle == latest_.rend()) return false;
  latest_.erase(std::next(idle).base());
  return true;
}

bool Budget::make_room(const Account& asker, std::uint64_t bytes) {
  const auto fits = [&] { return bytes_ + bytes <= limit_; };
  while (!fits() && drop_idle_matcher()) {
  }
  if (fits()) return true;

  std::vector<std::pair<std::uint64_t, Account*>> others;
  for (Account* account : accounts_) {
    if (account != &asker) others.emplace_back(account->cache_bytes(), account);
  }
  std::ranges::sort(others, std::greater());
  std::uint64_t staying = asker.bytes() + bytes;
  for (auto& [size, account] : others) {
    account->demand(Account::Demand::Cache);
    if (fits()) return true;
    size = account->staying_bytes();
    staying += size;
  }
  if (asker.has_spare_cache_) return staying <= limit_;

  std::ranges::sort(others, std::greater());
  for (const auto& [size, account] : others) {
    if (staying <= limit_ || size <= asker.bytes() + bytes) break;
    account->demand(Account::Demand::Everything);
    staying -= size;
  }
  latest_.remove_if([&](const Entry& entry) { return entry.account->is_evicted(); });
  return staying <= limit_;
}

Account::Account(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {
  const std::lock_guard lock(budget_->mutex_);
  budget_->accounts_.push_back(this);
}

Account::~Account() {
  const std::lock_guard lock(budget_->mutex_);
  std::erase(budget_->accounts_, this);
  budget_->bytes_ -= bytes();
}

void Account::on_demand(std::function<void(Demand)> release) {
  const std::lock_guard lock(budget_->mutex_);
  release_ = std::move(release);
}

void Account::charge(Resource& resource, std::uint64_t bytes) {
  const std::lock_guard lock(budget_->mutex_);
  const bool must_give_way = is_evicted() || (demand_ == Demand::Cache && has_spare_cache_);
  if (must_give_way || !budget_->make_room(*this, bytes)) throw OverBudget(limit());
  resource.bytes += bytes;
  budget_->bytes_ += bytes;
}

void Account::refund(Resource& resource, std::uint64_t bytes) {
  resource.bytes -= bytes;
  budget_->bytes_ -= bytes;
}

std::uint64_t Account::staying_bytes() const {
  if (is_evicted()) return 0;
  return demand_ == Demand::Cache && has_spare_cache_ ? kept_.bytes.load() : bytes();
}

void Account::lock() {
  const std::uint32_t ticket = next_ticket_++;
  for (std::uint32_t now = serving_; now != ticket; now = serving_) serving_.wait(now);
}

void Account::unlock() {
  meet_demand();
  ++serving_;
  serving_.notify_all();
}

void Account::meet_demand() {
  Demand demand = Demand::Cache;
  demand_.compare_exchange_strong(demand, Demand::Nothing);
  if (demand != Demand::Nothing && release_) release_(demand);
}

void Account::demand(Demand demand) {
  for (Demand known = demand_; known < demand && !demand_.compare_exchange_weak(known, demand);) {
  }
  std::uint32_t ticket = serving_;
  if (next_ticket_.compare_exchange_strong(ticket, ticket + 1)) unlock();
}

void* Account::Resource::do_allocate(std::size_t size, std::size_t alignment) {
  ensure(alignment <= alignof(std::max_align_t), "a grammar needs no more than malloc's alignment");
  account.charge(*this, footprint(size));
  void* block = size < kMinMappedBytes ? std::malloc(std::max<std::size_t>(size, 1))
                                       : mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block != nullptr && block != MAP_FAILED) return block;
  account.refund(*this, footprint(size));
  throw OverBudget(account.limit());
}

void Account::Resource::do_deallocate(void* block, std::size_t size, std::size_t /*alignment*/) {
  if (size < kMinMappedBytes) {
    std::free(block);
  } else {
    munmap(block, size);
  }
  account.refund(*this, footprint(size));
}

}  // namespace chaski::grammar
