#include "server/grpc/calls.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "server/grpc/messages.h"

namespace chaski::server::rpc {
namespace {

// gRPC's blocking interface can be asked whether a call was cancelled, but does not tell.
constexpr std::chrono::milliseconds kCancelCheck(50);
constexpr int kMostOpenRequests = 4096;

/// Jobs that other threads have for one that waits on behalf of a call.
template <typename Job>
class Queue {
 public:
  void push(Job job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    has_job_.notify_one();
  }

  /// Gives nothing once the call is cancelled.
  std::optional<Job> pop(const grpc::ServerContext& context) {
    while (!context.IsCancelled()) {
      std::unique_lock lock(mutex_);
      if (!has_job_.wait_for(lock, kCancelCheck, [&] { return !jobs_.empty(); })) continue;
      Job job = std::move(jobs_.front());
      jobs_.pop_front();
      return job;
    }
    return std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::condition_variable has_job_;
  std::deque<Job> jobs_;
};

class StreamCall {
 public:
  StreamCall(triton::Service& service, grpc::ServerContext& context, Stream& stream)
      : service_(service), context_(context), stream_(stream) {}

  void run() {
    const std::jthread reader([this] {
      for (inference::ModelInferRequest message; stream_.Read(&message);) {
        if (++open_requests_ > kMostOpenRequests) context_.TryCancel();
        jobs_.push([this, message] { start(message); });
      }
      jobs_.push([this] { has_more_ = false; });
    });
    while (has_more_ || !running_.empty()) {
      const auto job = jobs_.pop(context_);
      if (!job) break;
      (*job)();
    }
  }

 private:
  struct Running {
    inference::ModelInferResponse envelope;
    bool ends_empty;
    std::unique_ptr<triton::Inference> inference;
  };
  using Entry = std::list<Running>::iterator;

  void start(const inference::ModelInferRequest& message) {
    const auto wish = message.parameters().find("triton_enable_empty_final_response");
    const Entry entry = running_.insert(
        running_.end(),
        {envelope_for(message), wish != message.parameters().end() && wish->second.bool_param()});
    try {
      triton::InferRequest request = from_message(message);
      request.peer = context_.peer();
      request.may_stream = true;
      entry->inference = service_.start(request);
      await(entry);
    } catch (const std::exception& error) {
      fail(entry, error);
    }
  }

  void await(Entry entry) {
    entry->inference->on_ready([this, entry] { jobs_.push([this, entry] { proceed(entry); }); });
  }

  void proceed(Entry entry) try {
    bool is_final = false;
    for (triton::InferResponse& response : entry->inference->take()) {
      is_final = response.is_final;
      response.is_final &= !entry->ends_empty;
      write(*entry, std::move(response));
    }
    if (!is_final) return await(entry);
    if (entry->ends_empty) write(*entry, {});
    finish(entry);
  } catch (const std::exception& error) {
    fail(entry, error);
  }

  void fail(Entry entry, const std::exception& error) {
    write(*entry, {}, error.what());
    finish(entry);
  }

  void finish(Entry entry) {
    running_.erase(entry);
    --open_requests_;
  }

  void write(const Running& request, triton::InferResponse response,
             const std::string& error = "") {
    inference::ModelStreamInferResponse message;
    message.set_error_message(error);
    inference::ModelInferResponse& inner = *message.mutable_infer_response() = request.envelope;
    (*inner.mutable_parameters())["triton_final_response"].set_bool_param(response.is_final);
    add_outputs(std::move(response), inner);
    stream_.Write(message);
  }

  triton::Service& service_;
  grpc::ServerContext& context_;
  Stream& stream_;
  Queue<std::function<void()>> jobs_;
  std::list<Running> running_;
  std::atomic<int> open_requests_ = 0;
  bool has_more_ = true;
};

}  // namespace

void infer(triton::Service& service, grpc::ServerContext& context,
           const inference::ModelInferRequest& request, inference::ModelInferResponse& response) {
  triton::InferRequest converted = from_message(request);
  converted.peer = context.peer();
  Queue<bool> ready;
  const std::unique_ptr<triton::Inference> inference = service.start(converted);
  inference->on_ready([&] { ready.push(true); });
  if (!ready.pop(context)) return;
  response = envelope_for(request);
  add_outputs(std::move(inference->take().at(0)), response);
}

void infer_stream(triton::Service& service, grpc::ServerContext& context, Stream& stream) {
  StreamCall(service, context, stream).run();
}

}  // namespace chaski::server::rpc
