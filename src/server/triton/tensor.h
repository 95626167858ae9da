#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "server/http/http.h"
#include "server/triton/service.h"

// Values in and out of a Tensor. Errors are FieldErrors that name it.
namespace chaski::server::triton {

enum class Family { Bool, Integer, Float, Text };

Family family_of(const std::string& name, const std::string& type);

std::uint64_t count_elements(const Tensor& tensor);
/// Refuses a tensor whose bytes are not what its type and shape need.
void check_size(const Tensor& tensor);

/// Any of the numbers, or BOOL. A UINT64 keeps its bits as an integer.
std::vector<std::int64_t> integers_in(const Tensor& tensor);
std::vector<double> numbers_in(const Tensor& tensor);
std::vector<std::string> texts_in(const Tensor& tensor);

Tensor tensor_of(std::string name, std::vector<std::int64_t> shape,
                 std::span<const std::int32_t> values);
Tensor tensor_of(std::string name, std::vector<std::int64_t> shape, std::span<const float> values);
Tensor tensor_of(std::string name, std::vector<std::int64_t> shape,
                 std::span<const std::string> values);

/// Rows padded to the longest, whose length ends the shape.
template <typename T>
Tensor padded(std::string name, std::vector<std::int64_t> shape,
              const std::vector<std::vector<T>>& rows, T padding) {
  std::size_t length = 0;
  for (const std::vector<T>& row : rows) length = std::max(length, row.size());
  shape.push_back(static_cast<std::int64_t>(length));
  Tensor tensor = tensor_of(std::move(name), std::move(shape), std::span<const T>());
  tensor.bytes.reserve(rows.size() * length * sizeof(T));
  for (std::vector<T> row : rows) {
    row.resize(length, padding);
    tensor.bytes.append(reinterpret_cast<const char*>(row.data()), length * sizeof(T));
  }
  return tensor;
}

/// Adds a value, or the values of an array at any depth. Returns how many they were.
std::int64_t add_json(const Json& data, Tensor& tensor);
/// Appends the values of a flat array, without its brackets.
void append_json_values(const Tensor& tensor, HttpResponse& response);

}  // namespace chaski::server::triton
