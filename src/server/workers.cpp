#include "server/workers.h"

#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <malloc.h>

namespace chaski::server {
namespace {

constexpr std::uint64_t kMaxSmallBytes = 64 << 10;
constexpr std::uint64_t kMaxMiddlingBytes = 2 << 20;

}  // namespace

struct Workers::Pools {
  boost::asio::thread_pool small{4}, middling{2}, large{2};
};

Workers::Workers() : pools_(std::make_unique<Pools>()) {}

Workers::~Workers() {
  for (auto* pool : {&pools_->small, &pools_->middling, &pools_->large}) pool->join();
}

void Workers::post(std::uint64_t bytes, std::function<void()> job) {
  if (bytes <= kMaxMiddlingBytes) {
    boost::asio::post(bytes <= kMaxSmallBytes ? pools_->small : pools_->middling, std::move(job));
    return;
  }
  boost::asio::post(pools_->large, [job = std::move(job)] {
    job();
    // The job's memory is back in the budget, so it must go back to the system too.
    malloc_trim(0);
  });
}

}  // namespace chaski::server
