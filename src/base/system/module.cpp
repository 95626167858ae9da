#include "base/system/module.h"

#include <dlfcn.h>

#include "base/error.h"

namespace chaski {
namespace {

std::filesystem::path& program_folder() {
  static auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return folder;
}

}  // namespace

void set_program_folder(std::filesystem::path folder) {
  program_folder() = std::move(folder);
}

std::filesystem::path module_path(const std::string& name) {
  return program_folder() / ("libchaski_" + name + ".so");
}

void* find_in_module(const std::string& name, const char* symbol) {
  void* module = dlopen(module_path(name).c_str(), RTLD_NOW);
  void* address = module != nullptr ? dlsym(module, symbol) : nullptr;
  if (address == nullptr) fail("the {} module cannot be loaded: {}", name, dlerror());
  return address;
}

}  // namespace chaski
