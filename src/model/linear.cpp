#include "model/linear.h"

#include <algorithm>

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
  return pick(linear, quant::Range{first, count}.members());
}

std::array<std::vector<int>, 3> rows_by_group(const ModelSpec& spec) {
  const int queries = spec.heads / spec.kv_heads;
  std::array<std::vector<int>, 3> rows;
  for (int row = 0; row < spec.qkv_width(); ++row) {
    rows[std::max(0, row / spec.head_size % (queries + 2) - queries + 1)].push_back(row);
  }
  return rows;
}

std::vector<int> pairs_to_halves(const ModelSpec& spec, int rows) {
  const int half = spec.rope.dimensions / 2;
  std::vector<int> order(rows);
  for (int row = 0; row < rows; ++row) {
    const int own = row % spec.head_size;
    order[row] = own < 2 * half ? row - own + 2 * (own % half) + own / half : row;
  }
  return order;
}

std::vector<int> halves_to_pairs(const ModelSpec& spec, int rows) {
  std::vector<int> order(rows);
  for (int place = 0; const int row : pairs_to_halves(spec, rows)) order[row] = place++;
  return order;
}

}  // namespace chaski::model
