#include "backend/backend.h"

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"

namespace chaski::backend {

std::vector<Device> list_devices() {
  return {cpu::describe_device()};
}

std::unique_ptr<Backend> open_backend(const model::Model& model, const EngineOptions& options) {
  if (options.device != "auto" && options.device != "cpu") {
    fail("--device {} is not available in this build; use cpu or auto", options.device);
  }
  return cpu::open_backend(model, options);
}

}  // namespace chaski::backend
