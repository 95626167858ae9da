#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

namespace chaski::server {

/// Bytes of memory that requests share. A large reservation must leave room for smaller ones, so
/// that a few large requests cannot shut out the ordinary ones. Any thread may use it.
class MemoryBudget {
 public:
  explicit MemoryBudget(std::uint64_t capacity) : capacity_(capacity) {}

  std::uint64_t capacity() const { return capacity_; }
  std::uint64_t max_reservation() const { return capacity_ - capacity_ / 4; }
  std::uint64_t used() const;
  /// All that has been given back since the start.
  std::uint64_t released() const;

 private:
  friend class Reservation;

  bool try_resize(std::uint64_t from, std::uint64_t to);

  const std::uint64_t capacity_;
  mutable std::mutex mutex_;
  std::uint64_t used_ = 0;
  std::uint64_t released_ = 0;
};

/// A part of a budget, which goes back when this is destroyed. One thread at a time may use it.
class Reservation {
 public:
  /// It starts empty. `budget` must outlive it.
  explicit Reservation(MemoryBudget& budget) : budget_(budget) {}
  ~Reservation() { budget_.try_resize(bytes_, 0); }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  std::uint64_t bytes() const { return bytes_; }

  /// Grows to at least `bytes`. Refuses with 413 what could never fit, and with 429 what does not
  /// fit now.
  void cover(std::uint64_t bytes);
  /// The same, but returns false in place of the 429.
  bool try_cover(std::uint64_t bytes);
  void add(std::uint64_t bytes) { cover(bytes_ + bytes); }

  /// Moves some of its bytes to a new reservation.
  std::shared_ptr<Reservation> split(std::uint64_t bytes);

 private:
  MemoryBudget& budget_;
  std::uint64_t bytes_ = 0;
};

/// How the server divides its part of the memory plan.
struct ServerMemory {
  explicit ServerMemory(std::uint64_t total);

  /// What each of connections, grammars, gRPC's buffers and `bodies` gets.
  const std::uint64_t part;
  MemoryBudget bodies;    ///< from their first byte until they have been parsed
  MemoryBudget requests;  ///< parsed JSON, sequences, mailboxes, replies and adapters
};

}  // namespace chaski::server
