#include "base/system/module.h"

#include "base/log.h"
#include "bindings.h"
#include "chaski/error.h"
#include "chaski/version.h"
#include "engine/inert_options.h"
#include "engine/speculative_config.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's
NB_MODULE(_core, module) {
  using namespace chaski::python;
  // A daemon thread may hold an engine until the process ends.
  nb::set_leak_warnings(false);
  const nb::exception<chaski::Error> error(module, "Error", PyExc_ValueError);
  module.attr("version") = chaski::kVersion;
  module.def("set_program_folder",
             [](const std::string& path) { chaski::set_program_folder(path); });
  module.def("set_quiet", &chaski::set_quiet);
  module.def("why_inert", [](const std::string& flag) {
    for (const chaski::engine::InertOption& option : chaski::engine::kInertOptions) {
      if (option.name == flag) return std::string(option.reason);
    }
    return std::string();
  });
  bind_records(module);
  module.def("apply_speculative_config", &chaski::engine::apply_speculative_config);
  bind_tokenizer(module);
  bind_engine(module);
  bind_pooling(module);
}
