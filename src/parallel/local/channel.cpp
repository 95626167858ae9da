#include "parallel/local/channel.h"

#include <cerrno>
#include <cstdint>
#include <span>

#include <sys/socket.h>

#include "chaski/error.h"

namespace chaski::parallel {
namespace {

struct Header {
  std::int64_t tag;
  std::uint64_t size;
};

/// Calls `send` or `recv` until all of `bytes` have moved. Returns whether they have.
template <typename Byte>
bool move_all(auto call, const Descriptor& socket, std::span<Byte> bytes, int flags) {
  while (!bytes.empty()) {
    const ssize_t moved = call(socket.number(), bytes.data(), bytes.size(), flags);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    bytes = bytes.subspan(moved);
  }
  return true;
}

}  // namespace

void Channel::write(int tag, const Bytes& bytes) {
  const Header header{tag, bytes.size()};
  const std::lock_guard lock(writing_);
  if (move_all(send, socket_, std::as_bytes(std::span(&header, 1)), MSG_NOSIGNAL))
    move_all(send, socket_, std::span(bytes), MSG_NOSIGNAL);
}

std::optional<std::pair<int, Bytes>> Channel::read() {
  Header header{};
  if (!move_all(recv, socket_, std::as_writable_bytes(std::span(&header, 1)), 0))
    return std::nullopt;
  Bytes bytes(header.size);
  if (!move_all(recv, socket_, std::span(bytes), 0)) return std::nullopt;
  return std::pair(static_cast<int>(header.tag), std::move(bytes));
}

void Channel::shut_down() {
  shutdown(socket_.number(), SHUT_RDWR);
}

void Inbox::put(int tag, Message message) {
  const std::lock_guard lock(mutex_);
  messages_.emplace(tag, std::move(message));
  changed_.notify_all();
}

void Inbox::fail(const std::string& fault) {
  const std::lock_guard lock(mutex_);
  if (fault_.empty()) fault_ = fault;
  changed_.notify_all();
}

std::optional<Message> Inbox::take(int tag) {
  const std::lock_guard lock(mutex_);
  return take_locked(tag);
}

Message Inbox::await(int tag) {
  std::unique_lock lock(mutex_);
  while (true) {
    if (std::optional<Message> message = take_locked(tag)) return std::move(*message);
    changed_.wait(lock);
  }
}

std::optional<Message> Inbox::take_locked(int tag) {
  const auto oldest = messages_.lower_bound(tag);
  if (oldest != messages_.end() && oldest->first == tag)
    return std::move(messages_.extract(oldest).mapped());
  if (!fault_.empty()) throw DeviceError(fault_);
  return std::nullopt;
}

}  // namespace chaski::parallel
