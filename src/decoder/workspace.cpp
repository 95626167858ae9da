#include "decoder/workspace.h"

#include "model/cache_layout.h"

namespace chaski::decoder {

Workspace::Workspace(const model::ModelSpec& spec, backend::Device& device,
                     const Settings& settings)
    : spec_(spec), device_(device), context_(settings.context), cache_(cache_layout_of(spec)) {
  for (const BufferKey& key : buffers_of(spec, settings.takes_adapters))
    buffers_[key] = device.allocate(key.spec());
}

backend::Buffer* Workspace::optional_buffer(Use use, int columns) const {
  const auto found = buffers_.find({use, columns});
  return found == buffers_.end() ? nullptr : found->second.get();
}

Norm Workspace::upload(const std::optional<ops::NormWeights>& norm) const {
  return norm ? device_.upload(*norm, spec_.norm_epsilon) : nullptr;
}

const backend::PositionTables& Workspace::positions_of(int layer) {
  const ops::Positions wanted = spec_.positions_of(layer, context_);
  for (const auto& [positions, tables] : positions_) {
    if (positions == wanted) return *tables;
  }
  return *positions_.emplace_back(wanted, device_.upload(wanted)).second;
}

}  // namespace chaski::decoder
