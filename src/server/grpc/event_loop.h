#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

namespace chaski::server::rpc {

/// Runs all that touches gRPC's calls, on the one thread that calls `run`.
class EventLoop {
 public:
  using Handler = std::function<void(bool ok)>;

  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : queue_(std::move(queue)) {}

  grpc::ServerCompletionQueue* queue() const { return queue_.get(); }

  /// The tag for one operation on the queue. The loop calls `handler` with its result.
  static void* tag(Handler handler) { return new Handler(std::move(handler)); }
  /// Frees a tag that the queue will never give back.
  static void forget(void* tag) { delete static_cast<Handler*>(tag); }

  /// Any thread may call this, until the queue has been shut down.
  void post(std::function<void()> task);

  /// Returns once the queue has been shut down and is empty.
  void run();

 private:
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::mutex mutex_;
  std::vector<std::function<void()>> tasks_;
  grpc::Alarm alarm_;  ///< set while there are tasks
};

}  // namespace chaski::server::rpc
