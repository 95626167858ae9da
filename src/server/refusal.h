#pragma once

#include <new>
#include <string>

#include "chaski/error.h"

namespace chaski::server {

/// An Error whose HTTP status is not 400.
class Refusal : public Error {
 public:
  Refusal(int status, const std::string& message) : Error(message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

inline int status_of(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return refusal->status();
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return 503;
  return dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500;
}

}  // namespace chaski::server
