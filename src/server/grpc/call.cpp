#include "server/grpc/call.h"

#include <map>
#include <utility>

#include "server/refusal.h"

namespace chaski::server::rpc {
namespace {

using Kind = Method::Kind;

constexpr std::size_t kMaxOpenRequests = 4096;
constexpr std::size_t kMaxMetadataBytes = 4096;
// A client that sends bad requests and reads no answers is not read either.
constexpr int kMaxUnwrittenFailures = 16;

grpc::Status status_for(const std::exception& error) {
  const std::map<int, grpc::StatusCode> codes = {{400, grpc::INVALID_ARGUMENT},
                                                 {404, grpc::NOT_FOUND},
                                                 {413, grpc::RESOURCE_EXHAUSTED},
                                                 {429, grpc::UNAVAILABLE},
                                                 {503, grpc::UNAVAILABLE}};
  const auto code = codes.find(status_of(error));
  return {code == codes.end() ? grpc::INTERNAL : code->second, error.what()};
}

grpc::ByteBuffer stream_message(const inference::ModelInferResponse& envelope,
                                triton::InferResponse response, const std::string& error = "") {
  inference::ModelStreamInferResponse message;
  message.set_error_message(error);
  inference::ModelInferResponse& inner = *message.mutable_infer_response() = envelope;
  (*inner.mutable_parameters())["triton_final_response"].set_bool_param(response.is_final);
  add_outputs(std::move(response), inner);
  return serialized(message);
}

}  // namespace

Call::Call(triton::Service& service, EventLoop& loop, std::function<void()> on_end)
    : service_(service), loop_(loop), on_end_(std::move(on_end)) {}

void* Call::tag(EventLoop::Handler handler) {
  ++operations_;
  return EventLoop::tag([self = shared_from_this(), handler = std::move(handler)](bool ok) {
    --self->operations_;
    handler(ok);
    self->advance();
  });
}

void Call::await(grpc::AsyncGenericService& methods, const std::function<bool(bool)>& on_arrival) {
  void* const when_done = tag([this](bool /*ok*/) { is_over_ = true; });
  context_.AsyncNotifyWhenDone(when_done);
  methods.RequestCall(&context_, &stream_, loop_.queue(), loop_.queue(), tag([=, this](bool came) {
    const bool is_served = on_arrival(came);
    if (came && is_served) return begin();
    if (came) return finish({grpc::UNAVAILABLE, "there are too many calls; try again later"});
    EventLoop::forget(when_done);
    --operations_;
    is_over_ = true;
  }));
}

/// The key is checked before any message is read.
void Call::begin() {
  method_ = find_method(context_.method());
  if (method_ == nullptr) return finish({grpc::UNIMPLEMENTED, "chaski does not have this method"});
  peer_ = context_.peer();
  if (const auto found = context_.client_metadata().find("authorization");
      found != context_.client_metadata().end())
    authorization_.assign(found->second.data(), found->second.size());
  if (method_->kind == Kind::Health) {
    may_read_ = false;
    outbox_.push_back(method_->answer(service_, ""));
  } else if (!service_.has_key(authorization_)) {
    finish(
        {grpc::UNAUTHENTICATED, "this server needs its API key, as \"authorization: Bearer KEY\""});
  }
}

void Call::advance() {
  if (is_working_) return;
  if (!is_over_ && method_ != nullptr && !is_writing_ && outbox_.empty() && being_written_) {
    const EntryPointer entry = *std::exchange(being_written_, std::nullopt);
    if (method_->kind == Kind::Infer && !entry->failure.ok()) finish(entry->failure);
    if (entry->is_answered) {
      entries_.erase(entry);
    } else {
      await_response(entry);
    }
  }
  if (is_over_) {
    ready_.clear();
    entries_.clear();
    received_memory_.reset();
    if (operations_ == 0 && on_end_) std::exchange(on_end_, {})();
    return;
  }
  if (method_ == nullptr) return;

  if (!is_writing_ && !outbox_.empty()) write();
  if (has_message_) return start_request();
  if (may_read_ && !is_reading_ && unwritten_failures_ < kMaxUnwrittenFailures) read();
  if (is_writing_) return;
  if (!ready_.empty()) {
    const EntryPointer entry = ready_.front();
    ready_.pop_front();
    return take_responses(entry);
  }
  if (!may_read_ && !is_reading_ && entries_.empty()) finish(grpc::Status::OK);
}

void Call::read() {
  is_reading_ = true;
  may_read_ = method_->kind == Kind::StreamInfer;
  stream_.Read(&received_, tag([this](bool ok) {
    is_reading_ = false;
    has_message_ = ok;
    may_read_ &= ok;
    if (!ok && method_->kind != Kind::StreamInfer)
      finish({grpc::INVALID_ARGUMENT, "the call has no message"});
  }));
}

void Call::start_request() {
  has_message_ = false;
  try {
    if (method_->kind == Kind::Metadata) {
      if (received_.Length() > kMaxMetadataBytes)
        throw Refusal(413, "the message is too large for this method");
      outbox_.push_back(method_->answer(service_, take_bytes(received_)));
      return advance();
    }
    if (entries_.size() >= kMaxOpenRequests)
      throw Refusal(413,
                    "the stream has over " + std::to_string(kMaxOpenRequests) + " open requests");
    received_memory_ = service_.reserve_body(received_.Length());
  } catch (const std::exception& error) {
    return finish(status_for(error));
  }
  const auto entry = entries_.emplace(entries_.end());
  on_worker(
      received_.Length(), [this, entry] { parse_and_start(*entry); },
      [this, entry] {
        received_memory_.reset();
        if (entry->inference) return await_response(entry);
        ++unwritten_failures_;
        ready_.push_back(entry);
      });
}

void Call::parse_and_start(Entry& entry) try {
  const std::string bytes = take_bytes(received_);
  const std::shared_ptr<Reservation> memory = service_.reserve(parsed_request_bytes(bytes));
  inference::ModelInferRequest message;
  parse(bytes, message);
  entry.envelope = envelope_for(message);
  const auto wish = message.parameters().find("triton_enable_empty_final_response");
  entry.ends_empty = wish != message.parameters().end() && wish->second.bool_param();

  triton::InferRequest request = from_message(message);
  request.peer = peer_;
  request.authorization = authorization_;
  request.memory = memory;
  request.may_stream = method_->kind == Kind::StreamInfer;
  entry.inference = service_.start(request);
} catch (const std::exception& error) {
  entry.failure = status_for(error);
}

void Call::await_response(EntryPointer entry) {
  entry->inference->on_ready([&loop = loop_, call = weak_from_this(), entry] {
    loop.post([call, entry] {
      const std::shared_ptr<Call> self = call.lock();
      if (!self || self->is_over_) return;
      self->ready_.push_back(entry);
      self->advance();
    });
  });
}

void Call::take_responses(EntryPointer entry) {
  if (!entry->inference) --unwritten_failures_;
  being_written_ = entry;
  on_worker(
      entry->inference ? entry->inference->ready_bytes() : 0,
      [this, entry] { serialize_responses(*entry); }, [] {});
}

void Call::serialize_responses(Entry& entry) {
  try {
    for (triton::InferResponse& response :
         entry.inference ? entry.inference->take() : std::vector<triton::InferResponse>()) {
      entry.is_answered = response.is_final;
      if (method_->kind == Kind::Infer) {
        inference::ModelInferResponse message = entry.envelope;
        add_outputs(std::move(response), message);
        outbox_.push_back(serialized(message));
        continue;
      }
      response.is_final &= !entry.ends_empty;
      outbox_.push_back(stream_message(entry.envelope, std::move(response)));
      if (entry.is_answered && entry.ends_empty)
        outbox_.push_back(stream_message(entry.envelope, {}));
    }
  } catch (const std::exception& error) {
    entry.failure = status_for(error);
  }
  if (entry.failure.ok()) return;
  entry.is_answered = true;
  if (method_->kind == Kind::StreamInfer)
    outbox_.push_back(stream_message(entry.envelope, {}, entry.failure.error_message()));
}

void Call::write() {
  is_writing_ = true;
  stream_.Write(outbox_.front(), tag([this](bool ok) {
                  is_writing_ = false;
                  is_over_ |= !ok;
                }));
  outbox_.pop_front();
}

void Call::finish(const grpc::Status& status) {
  if (std::exchange(is_over_, true)) return;
  // A status cannot be sent beside a write.
  if (is_writing_) return context_.TryCancel();
  stream_.Finish(status, tag([](bool /*ok*/) {}));
}

void Call::on_worker(std::uint64_t bytes, std::function<void()> job, std::function<void()> then) {
  is_working_ = true;
  service_.post(bytes, [&loop = loop_, self = shared_from_this(), job = std::move(job),
                        then = std::move(then)]() mutable {
    job();
    loop.post([self = std::move(self), then = std::move(then)] {
      self->is_working_ = false;
      then();
      self->advance();
    });
  });
}

}  // namespace chaski::server::rpc
