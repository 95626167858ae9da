#include "model/linear.h"

namespace chaski::model {

ops::LinearWeights stack(const std::vector<ops::LinearWeights>& parts) {
  ops::LinearWeights whole;
  for (const ops::LinearWeights& part : parts) {
    whole.segments.insert(whole.segments.end(), part.segments.begin(), part.segments.end());
    whole.bias.insert(whole.bias.end(), part.bias.begin(), part.bias.end());
  }
  return whole;
}

ops::LinearWeights pick(const ops::LinearWeights& linear, const std::vector<int>& rows) {
  ops::LinearWeights picked{{quant::picked_rows(linear.segments.at(0), rows)}};
  if (linear.bias.empty()) return picked;
  for (const int row : rows) picked.bias.push_back(linear.bias[row]);
  return picked;
}

ops::LinearWeights slice(const ops::LinearWeights& linear, int first, int count) {
  ops::LinearWeights part{{quant::sliced_rows(linear.segments.at(0), {first, count})}};
  if (!linear.bias.empty())
    part.bias.assign(linear.bias.begin() + first, linear.bias.begin() + first + count);
  return part;
}

}  // namespace chaski::model
