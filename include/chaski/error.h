#pragma once

#include <stdexcept>
#include <string>

namespace chaski {

/// Something the caller can put right: a bad file, option or request. The message gives the cause
/// and what to change. chaski's own mistakes are std::logic_error.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An Error in one field of a request. The message is the field's name and then `problem`.
class FieldError : public Error {
 public:
  FieldError(const std::string& field, const std::string& problem)
      : Error(field + " " + problem), field_size_(field.size()) {}

  std::string field() const { return {what(), field_size_}; }
  std::string problem() const { return what() + field_size_ + 1; }

 private:
  std::size_t field_size_;
};

/// A fault of the GPU or its driver, after which the device cannot be trusted.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace chaski
