#include "server/triton/inputs.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "server/memory_budget.h"
#include "server/options.h"
#include "server/triton/signatures.h"

namespace chaski::server::triton {
namespace {

// A tensor of one row is read again for each row of the batch, so these limits are on all rows
// together. Words are encoded several times each.
constexpr std::uint64_t kMaxNumberBytes = 256 << 20;
constexpr std::uint64_t kMaxWordBytes = 1 << 20;

/// Of a tensor's rows, and of the values that are read from them.
std::uint64_t reading_bytes(const Tensor& tensor) {
  const std::uint64_t each =
      tensor.type == "BYTES" ? 3 * sizeof(std::string) : 3 * sizeof(std::int64_t);
  return 3 * tensor.bytes.size() + each * count_elements(tensor);
}

void check_expanded_size(const Tensor& tensor, const TensorSpec& spec, int repeats) {
  const bool is_words = tensor.type == "BYTES" && spec.dims.back() < 0;
  const std::uint64_t limit = is_words                 ? kMaxWordBytes
                              : tensor.type == "BYTES" ? kMaxBodyBytes
                                                       : kMaxNumberBytes;
  if (tensor.bytes.size() * repeats > limit)
    fail_field(tensor.name, "has more than {} over all rows of the batch", format_bytes(limit));
}

const TensorSpec& spec_of(const Signature& signature, const Tensor& tensor) {
  const auto spec = std::ranges::find(signature.inputs, tensor.name, &TensorSpec::name);
  if (spec == signature.inputs.end()) {
    fail_field(
        tensor.name.substr(0, 60), "is {}",
        is_unsupported_input(tensor.name) ? "not supported" : "not an input of " + signature.name);
  }
  if (family_of(tensor.name, tensor.type) != family_of(spec->name, spec->type)) {
    fail_field(tensor.name, "should be {}, not {}", spec->type, tensor.type);
  }
  return *spec;
}

std::vector<Tensor> split_into_rows(const Tensor& tensor, const TensorSpec& spec) {
  check_size(tensor);
  const std::int64_t count = tensor.shape.size() > spec.dims.size() ? tensor.shape[0] : 1;
  if (count < 1 || count > kMaxBatch)
    fail_field(tensor.name, "should have a batch of 1 to {}, not {}", kMaxBatch, count);
  const std::vector<std::string> texts =
      tensor.type == "BYTES" ? texts_in(tensor) : std::vector<std::string>();
  std::vector<Tensor> rows;
  for (int row = 0; row < count; ++row) {
    const std::size_t size = (texts.empty() ? tensor.bytes.size() : texts.size()) / count;
    rows.push_back(texts.empty()
                       ? Tensor{tensor.name, tensor.type, {}, tensor.bytes.substr(row * size, size)}
                       : tensor_of(tensor.name, {}, std::span(texts).subspan(row * size, size)));
    rows.back().shape = tensor.shape;
  }
  const std::size_t each = tensor.type == "BYTES" ? texts.size() / count : count_elements(rows[0]);
  if (spec.dims == std::vector<std::int64_t>{1} && each != 1) {
    fail_field(tensor.name, "should have one value for each row of the batch, not {}", each);
  }
  return rows;
}

}  // namespace

Inputs::Inputs(const Signature& signature, const InferRequest& request) {
  for (const Tensor& tensor : request.inputs) {
    const TensorSpec& spec = spec_of(signature, tensor);
    request.memory->add(reading_bytes(tensor));
    const auto [entry, is_new] = rows_.emplace(tensor.name, split_into_rows(tensor, spec));
    if (!is_new) fail_field(tensor.name, "is given twice");
    const int count = static_cast<int>(entry->second.size());
    if (count > 1 && batch_ > 1 && count != batch_)
      fail_field(tensor.name, "has a batch of {}, and another input one of {}", count, batch_);
    batch_ = std::max(batch_, count);
  }
  for (const Tensor& tensor : request.inputs)
    check_expanded_size(tensor, spec_of(signature, tensor),
                        rows_.at(tensor.name).size() == 1 ? batch_ : 1);
  for (const TensorSpec& spec : signature.inputs) {
    if (!spec.optional && find(spec.name) == nullptr && !flag("stop"))
      fail_field(spec.name, "is missing");
  }
  for (const std::string& name : request.outputs) {
    if (std::ranges::count(signature.outputs, name, &TensorSpec::name) == 0) {
      fail_field(name.substr(0, 60), "is not an output of {}", signature.name);
    }
    if (std::ranges::count(request.outputs, name) > 1) fail_field(name, "is asked for twice");
  }
}

const Tensor* Inputs::find(const std::string& name) const {
  return rows_.contains(name) ? &row_of(name, 0) : nullptr;
}

const Tensor& Inputs::row_of(const std::string& name, int row) const {
  static const Tensor absent{"", "INT32"};
  const auto found = rows_.find(name);
  return found == rows_.end() ? absent : found->second[row % found->second.size()];
}

std::vector<int> Inputs::integers(const std::string& name, int row) const {
  std::vector<int> values;
  const Tensor& tensor = row_of(name, row);
  for (const std::int64_t value : integers_in(tensor)) {
    // Clients of the older release send -1 in a UINT32.
    if (!std::in_range<int>(value) && tensor.type != "UINT32")
      fail_field(name, "is out of range: {}", value);
    values.push_back(static_cast<int>(value));
  }
  return values;
}

std::vector<float> Inputs::numbers(const std::string& name, int row) const {
  const std::vector<double> values = numbers_in(row_of(name, row));
  return {values.begin(), values.end()};
}

std::vector<std::string> Inputs::texts(const std::string& name, int row) const {
  return texts_in(row_of(name, row));
}

std::optional<int> Inputs::integer(const std::string& name, int row) const {
  return find(name) != nullptr ? std::optional(integers(name, row).at(0)) : std::nullopt;
}

std::optional<float> Inputs::number(const std::string& name, int row) const {
  return find(name) != nullptr ? std::optional(numbers(name, row).at(0)) : std::nullopt;
}

std::uint64_t Inputs::uint64(const std::string& name, int row) const {
  return find(name) != nullptr ? integers_in(row_of(name, row)).at(0) : 0;
}

std::vector<std::vector<TokenId>> Inputs::word_list(const std::string& name, int row) const {
  const std::vector<int> both = integers(name, row);
  if (both.size() % 2 != 0) fail_field(name, "should have two rows");
  const int size = static_cast<int>(both.size() / 2);
  std::vector<std::vector<TokenId>> words;
  for (int start = 0; const int end : std::span(both).subspan(size)) {
    if (end < 0) break;
    if (end < start || end > size)
      fail_field(name, "has a word that ends at {}, outside the list", end);
    if (end > start) words.emplace_back(both.begin() + start, both.begin() + end);
    start = end;
  }
  return words;
}

}  // namespace chaski::server::triton
