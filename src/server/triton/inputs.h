#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "chaski/token.h"
#include "server/triton/tensor.h"

namespace chaski::server::triton {

/// A request's tensors, checked against a signature. Any width of integer serves for any other,
/// because the back end's releases disagree on them. A tensor of one row serves every row.
class Inputs {
 public:
  Inputs(const Signature& signature, const InferRequest& request);

  int batch() const { return batch_; }
  /// Its first row, with the whole shape. Null if it was not sent.
  const Tensor* find(const std::string& name) const;

  // These are empty for a tensor that was not sent.
  std::vector<int> integers(const std::string& name, int row) const;
  std::vector<float> numbers(const std::string& name, int row) const;
  std::vector<std::string> texts(const std::string& name, int row) const;

  std::optional<int> integer(const std::string& name, int row) const;
  std::optional<float> number(const std::string& name, int row) const;
  bool flag(const std::string& name) const { return integer(name, 0).value_or(0) != 0; }
  std::uint64_t uint64(const std::string& name, int row) const;  ///< 0 if absent

  /// Words in the back end's layout: all their tokens, and then where each word ends.
  std::vector<std::vector<TokenId>> word_list(const std::string& name, int row) const;

 private:
  const Tensor& row_of(const std::string& name, int row) const;

  std::map<std::string, std::vector<Tensor>> rows_;
  int batch_ = 1;
};

}  // namespace chaski::server::triton
