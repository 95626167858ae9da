#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>

#include <grpcpp/generic/async_generic_service.h>

#include "server/grpc/event_loop.h"
#include "server/grpc/messages.h"
#include "server/grpc/methods.h"

namespace chaski::server::rpc {

/// One call, from its headers to its status. It lives on the event loop, and has workers parse its
/// requests and write its responses. The requests of a stream are answered side by side.
class Call : public std::enable_shared_from_this<Call> {
 public:
  /// `on_end` is called on the loop once the call is over and no worker has a job of it.
  Call(triton::Service& service, EventLoop& loop, std::function<void()> on_end);

  /// Waits for a client's call. `on_arrival` learns whether one came, and says whether to serve it.
  void await(grpc::AsyncGenericService& methods, const std::function<bool(bool came)>& on_arrival);

 private:
  /// A request, which has either started or failed.
  struct Entry {
    inference::ModelInferResponse envelope;
    bool ends_empty = false;
    std::unique_ptr<triton::Inference> inference;
    grpc::Status failure;
    bool is_answered = false;
  };
  using EntryPointer = std::list<Entry>::iterator;

  void begin();
  /// Starts whatever can be done next.
  void advance();
  void read();
  void start_request();
  void await_response(EntryPointer entry);
  void take_responses(EntryPointer entry);
  void write();
  void finish(const grpc::Status& status);
  /// Runs `job` on a worker, and then `then` on the loop. A call has one job at a time.
  void on_worker(std::uint64_t bytes, std::function<void()> job, std::function<void()> then);
  void* tag(EventLoop::Handler handler);

  // A worker runs these two.
  void parse_and_start(Entry& entry);
  void serialize_responses(Entry& entry);

  triton::Service& service_;
  EventLoop& loop_;
  std::function<void()> on_end_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  const Method* method_ = nullptr;
  std::string peer_, authorization_;

  grpc::ByteBuffer received_;
  std::shared_ptr<Reservation> received_memory_;
  std::list<Entry> entries_;
  std::deque<EntryPointer> ready_;
  std::deque<grpc::ByteBuffer> outbox_;
  std::optional<EntryPointer> being_written_;  ///< it keeps the memory of the outbox
  int unwritten_failures_ = 0;

  int operations_ = 0;  ///< of gRPC's, under way
  bool is_reading_ = false, is_writing_ = false, is_working_ = false;
  bool has_message_ = false;
  bool may_read_ = true;
  bool is_over_ = false;  ///< its status has been sent, or it was cancelled
};

}  // namespace chaski::server::rpc
