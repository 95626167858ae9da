#include "base/module.h"

#include <filesystem>

#include <dlfcn.h>

#include "base/error.h"

namespace chaski {

void* find_in_module(const std::string& name, const char* symbol) {
  const std::filesystem::path path =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("libchaski_" + name + ".so");
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* address = module != nullptr ? dlsym(module, symbol) : nullptr;
  if (address == nullptr) fail("the {} module cannot be loaded: {}", name, dlerror());
  return address;
}

}  // namespace chaski
