#include <dlfcn.h>

#include "base/system/module.h"

namespace chaski {
namespace {

/// In another's program, the modules are not beside the executable.
[[gnu::constructor]] void find_modules() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(find_modules), &self) != 0)
    set_program_folder(std::filesystem::absolute(self.dli_fname).parent_path() / "chaski");
}

}  // namespace
}  // namespace chaski
