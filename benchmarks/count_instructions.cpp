// A plugin for qemu that prints how many instructions the guest ran. Run the guest on one thread.
// Debian ships no header for plugins, so the few functions that this needs are declared here.
#include <cstdint>
#include <cstdio>

extern "C" {

using Id = std::uint64_t;
struct Block;

void qemu_plugin_register_vcpu_tb_trans_cb(Id id, void (*translated)(Id, Block*));
void qemu_plugin_register_vcpu_tb_exec_cb(Block* block, void (*runs)(unsigned, void*), int flags,
                                          void* data);
void qemu_plugin_register_atexit_cb(Id id, void (*exits)(Id, void*), void* data);
std::size_t qemu_plugin_tb_n_insns(const Block* block);

int qemu_plugin_version = 1;

int qemu_plugin_install(Id id, const void* /*info*/, int /*count*/, char** /*arguments*/) {
  static std::uint64_t total = 0;
  qemu_plugin_register_vcpu_tb_trans_cb(id, [](Id /*id*/, Block* block) {
    const auto add = [](unsigned /*cpu*/, void* size) {
      total += reinterpret_cast<std::uintptr_t>(size);
    };
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the callback's data is the block's size itself
    void* data = reinterpret_cast<void*>(qemu_plugin_tb_n_insns(block));
    qemu_plugin_register_vcpu_tb_exec_cb(block, add, 0, data);
  });
  qemu_plugin_register_atexit_cb(
      id, [](Id /*id*/, void* /*data*/) { std::fprintf(stderr, "instructions: %lu\n", total); },
      nullptr);
  return 0;
}

}  // extern "C"
