#include "server/grpc/event_loop.h"

#include <utility>

namespace chaski::server::rpc {

void EventLoop::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), this);
}

void EventLoop::run() {
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) {
    if (tag != this) {
      const std::unique_ptr<Handler> handler(static_cast<Handler*>(tag));
      (*handler)(ok);
      continue;
    }
    std::unique_lock lock(mutex_);
    const std::vector<std::function<void()>> tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (const auto& task : tasks) task();
  }
}

}  // namespace chaski::server::rpc
