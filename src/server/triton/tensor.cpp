#include "server/triton/tensor.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "base/numbers.h"

namespace chaski::server::triton {
namespace {

/// Calls `visit` with a zero of the C++ type of an element.
template <typename Visit>
auto with_element(const Tensor& tensor, const Visit& visit) {
  const std::string& type = tensor.type;
  if (type == "BOOL" || type == "UINT8") return visit(std::uint8_t{});
  if (type == "UINT16") return visit(std::uint16_t{});
  if (type == "UINT32") return visit(std::uint32_t{});
  if (type == "UINT64") return visit(std::uint64_t{});
  if (type == "INT8") return visit(std::int8_t{});
  if (type == "INT16") return visit(std::int16_t{});
  if (type == "INT32") return visit(std::int32_t{});
  if (type == "INT64") return visit(std::int64_t{});
  if (type == "FP16") return visit(Half{});
  if (type == "BF16") return visit(BFloat16{});
  if (type == "FP32") return visit(float{});
  if (type == "FP64") return visit(double{});
  fail_field(tensor.name, "has the unknown datatype \"{:.40}\"", type);
}

template <typename To>
std::vector<To> values_in(const Tensor& tensor) {
  return with_element(tensor, [&]<typename T>(T) {
    std::vector<To> values(tensor.bytes.size() / sizeof(T));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto stored = load_unaligned<T>(&tensor.bytes[i * sizeof(T)]);
      if constexpr (std::is_class_v<T>) {
        values[i] = static_cast<To>(to_float(stored));
      } else {
        values[i] = static_cast<To>(+stored);
      }
    }
    return values;
  });
}

template <typename T>
void append(const T& value, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append(const std::string& text, std::string& bytes) {
  append(static_cast<std::uint32_t>(text.size()), bytes);
  bytes += text;
}

template <typename T>
Tensor filled(Tensor tensor, std::span<const T> values) {
  for (const T& value : values) append(value, tensor.bytes);
  return tensor;
}

template <typename Visit>
void for_each_text(const Tensor& tensor, const Visit& visit) {
  for (std::string_view rest = tensor.bytes; !rest.empty();) {
    if (rest.size() < 4 || rest.size() - 4 < load_unaligned<std::uint32_t>(rest.data())) {
      fail_field(tensor.name, "ends inside a string");
    }
    const std::string_view text = rest.substr(4, load_unaligned<std::uint32_t>(rest.data()));
    visit(text);
    rest.remove_prefix(4 + text.size());
  }
}

/// Returns whether the value suits the tensor's type.
bool add_number(const Json& value, Tensor& tensor) {
  return with_element(tensor, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const bool fits =
          value.is_number_unsigned()
              ? std::in_range<T>(value.get<std::uint64_t>())
              : value.is_number_integer() && std::in_range<T>(value.get<std::int64_t>());
      if (!fits) return false;
      append(value.get<T>(), tensor.bytes);
    } else if (!value.is_number()) {
      return false;
    } else if constexpr (std::is_class_v<T>) {
      append(from_float<T>(value.get<float>()), tensor.bytes);
    } else {
      append(value.get<T>(), tensor.bytes);
    }
    return true;
  });
}

}  // namespace

Family family_of(const std::string& name, const std::string& type) {
  if (type == "BYTES") return Family::Text;
  if (type == "BOOL") return Family::Bool;
  return with_element({name, type}, []<typename T>(T) {
    return std::is_integral_v<T> ? Family::Integer : Family::Float;
  });
}

std::uint64_t count_elements(const Tensor& tensor) {
  if (tensor.type != "BYTES")
    return tensor.bytes.size() / with_element(tensor, []<typename T>(T) { return sizeof(T); });
  std::uint64_t count = 0;
  for_each_text(tensor, [&](std::string_view /*text*/) { ++count; });
  return count;
}

void check_size(const Tensor& tensor) {
  constexpr std::size_t kMaxDimensions = 8;
  if (tensor.shape.size() > kMaxDimensions)
    fail_field(tensor.name, "has more than {} dimensions", kMaxDimensions);
  double elements = 1;
  for (const std::int64_t size : tensor.shape)
    elements *= size < 0 ? NAN : static_cast<double>(size);
  const double held = tensor.type == "BYTES" ? static_cast<double>(count_elements(tensor))
                                             : with_element(tensor, [&]<typename T>(T) {
                                                 return 1.0 * tensor.bytes.size() / sizeof(T);
                                               });
  if (held != elements) {
    fail_field(tensor.name, "has {} elements, which is not the shape [{:.100}]", held,
               fmt::to_string(fmt::join(tensor.shape, ", ")));
  }
}

std::vector<std::int64_t> integers_in(const Tensor& tensor) {
  return values_in<std::int64_t>(tensor);
}

std::vector<double> numbers_in(const Tensor& tensor) {
  return values_in<double>(tensor);
}

std::vector<std::string> texts_in(const Tensor& tensor) {
  std::vector<std::string> texts;
  for_each_text(tensor, [&](std::string_view text) { texts.emplace_back(text); });
  return texts;
}

Tensor tensor_of(std::string name, std::vector<std::int64_t> shape,
                 std::span<const std::int32_t> values) {
  return filled({std::move(name), "INT32", std::move(shape)}, values);
}

Tensor tensor_of(std::string name, std::vector<std::int64_t> shape, std::span<const float> values) {
  return filled({std::move(name), "FP32", std::move(shape)}, values);
}

Tensor tensor_of(std::string name, std::vector<std::int64_t> shape,
                 std::span<const std::string> values) {
  return filled({std::move(name), "BYTES", std::move(shape)}, values);
}

std::int64_t add_json(const Json& data, Tensor& tensor) {
  if (data.is_array()) {
    std::int64_t count = 0;
    for (const Json& item : data) count += add_json(item, tensor);
    return count;
  }
  const bool is_number = tensor.type != "BYTES" && tensor.type != "BOOL";
  if (tensor.type == "BYTES" && data.is_string()) {
    append(data.get_ref<const std::string&>(), tensor.bytes);
  } else if (tensor.type == "BOOL" && (data.is_boolean() || data == 0 || data == 1)) {
    append(data == true || data == 1, tensor.bytes);
  } else if (!is_number || !add_number(data, tensor)) {
    fail_field(tensor.name, "should hold {}, not {:.60}", tensor.type, data.dump(-1, ' ', true));
  }
  return 1;
}

void append_json_values(const Tensor& tensor, HttpResponse& response) {
  std::string separator;
  if (tensor.type == "BYTES") {
    for_each_text(tensor, [&](std::string_view text) {
      response.append(std::exchange(separator, ","));
      response.append_json_string(text);
    });
    return;
  }
  constexpr std::size_t kPieceBytes = 16 << 10;
  const bool is_float = family_of(tensor.name, tensor.type) == Family::Float;
  for (std::size_t start = 0; start < tensor.bytes.size(); start += kPieceBytes) {
    const Tensor piece{tensor.name, tensor.type, {}, tensor.bytes.substr(start, kPieceBytes)};
    const std::string list =
        json_text(is_float ? Json(numbers_in(piece)) : Json(integers_in(piece)));
    response.append(std::exchange(separator, ",") + list.substr(1, list.size() - 2));
  }
}

}  // namespace chaski::server::triton
