#pragma once

#include <stdexcept>

namespace chaski {

/// Something the caller can put right: a bad file, option or request. The message gives the cause
/// and what to change. chaski's own mistakes are std::logic_error.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace chaski
