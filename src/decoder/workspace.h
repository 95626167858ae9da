#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backend/device.h"
#include "decoder/workload.h"

namespace chaski::decoder {

using Norm = std::unique_ptr<backend::Norm>;

/// What blocks are built from, and what they share on the device: buffers and position tables.
class Workspace {
 public:
  struct Settings {
    int context;  ///< the longest sequence that will run
    bool takes_adapters = false;
  };

  /// `device` has reserved its memory. It and `spec` must outlive this.
  Workspace(const model::ModelSpec& spec, backend::Device& device, const Settings& settings);

  const model::ModelSpec& spec() const { return spec_; }
  backend::Device& device() const { return device_; }

  backend::Buffer& buffer(Use use, int columns) const { return *buffers_.at({use, columns}); }
  /// Null for one that `buffers_of` leaves out.
  backend::Buffer* optional_buffer(Use use, int columns) const;
  backend::Buffer& hidden() const { return buffer(Use::Hidden, spec_.residual_width()); }
  backend::Buffer& normed() const { return buffer(Use::Normed, spec_.hidden); }

  /// Null for a norm that the model does not have.
  Norm upload(const std::optional<ops::NormWeights>& norm) const;
  const backend::PositionTables& positions_of(int layer);
  ops::CachePlace cache_place_of(int layer) const {
    return spec_.is_encoder() ? ops::CachePlace() : cache_.places[layer];
  }

 private:
  const model::ModelSpec& spec_;
  backend::Device& device_;
  int context_;
  ops::CacheLayout cache_;
  std::map<BufferKey, std::unique_ptr<backend::Buffer>> buffers_;
  std::vector<std::pair<ops::Positions, std::unique_ptr<backend::PositionTables>>> positions_;
};

}  // namespace chaski::decoder
