#include "train/compute/rows.h"

#include "base/error.h"
#include "base/units.h"

namespace chaski::train {

Rows RowPool::take(int rows, int columns, int capacity) {
  ensure(rows <= capacity, "rows fit their capacity");
  // With a power of two for a stride, a column of rows would fall into one set of the cache.
  const std::size_t stride = round_up(columns, 2 * kPadding) + kPadding;
  const std::size_t size = capacity * stride * sizeof(float);
  std::vector<float*>& unused = unused_[size];
  if (unused.empty()) {
    unused.push_back(pages_.emplace_back(size, kind_).data<float>());
    bytes_ += size;
  }
  float* data = unused.back();
  unused.pop_back();
  return {data, stride, rows, columns,
          std::shared_ptr<float>(data, [&unused](float* given) { unused.push_back(given); })};
}

}  // namespace chaski::train
