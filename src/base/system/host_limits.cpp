#include "base/system/host_limits.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <sched.h>

#include "base/error.h"

namespace chaski {
namespace {

namespace fs = std::filesystem;

/// Empty when the file is absent, as most of these are on any one host.
std::vector<std::string> words_of(const fs::path& path) {
  std::ifstream file(path);
  return {std::istream_iterator<std::string>(file), {}};
}

/// Nothing for a missing word, "max" and -1, which all mean that there is no limit.
std::optional<std::uint64_t> number_at(const std::vector<std::string>& words, std::size_t index) {
  if (index >= words.size()) return std::nullopt;
  const std::string& word = words[index];
  std::uint64_t number = 0;
  const auto parsed = std::from_chars(word.data(), word.data() + word.size(), number);
  return parsed.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::optional<std::uint64_t> number_in(const fs::path& path) {
  return number_at(words_of(path), 0);
}

std::optional<std::uint64_t> number_after(const std::string& key, const fs::path& path) {
  const std::vector<std::string> words = words_of(path);
  return number_at(words, std::ranges::find(words, key) - words.begin() + 1);
}

/// The folders of this process's cgroup and its ancestors. `controller` names a v1 hierarchy, or is
/// empty for v2. A container sees its own group at the mount point, under a path that may not
/// exist.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders = {root / "sys/fs/cgroup" / controller};
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    for (const fs::path& part : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

struct MemoryController {
  std::string name, limit_file, usage_file, stat_prefix;
};

std::optional<std::uint64_t> room_in(const fs::path& folder, const MemoryController& controller) {
  const auto limit = number_in(folder / controller.limit_file);
  if (!limit) return std::nullopt;
  std::uint64_t used = number_in(folder / controller.usage_file).value_or(0);
  for (const char* cache : {"inactive_file", "active_file"}) {
    const auto reclaimable = number_after(controller.stat_prefix + cache, folder / "memory.stat");
    used -= std::min(used, reclaimable.value_or(0));
  }
  return *limit - std::min(*limit, used);
}

fs::path folder_of_cpu(const fs::path& root, int cpu) {
  return root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
}

/// A core is known by its first hardware thread.
std::uint64_t core_of(const fs::path& root, int cpu) {
  return number_in(folder_of_cpu(root, cpu) / "topology/thread_siblings_list").value_or(cpu);
}

std::uint64_t node_of(const fs::path& root, int cpu) {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder_of_cpu(root, cpu), absent)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("node")) return number_at({name.substr(4)}, 0).value_or(0);
  }
  return 0;
}

}  // namespace

std::uint64_t available_memory(const fs::path& root) {
  const auto kibibytes = number_after("MemAvailable:", root / "proc/meminfo");
  if (!kibibytes) fail("cannot read the available memory from /proc/meminfo; mount /proc");
  std::uint64_t available = *kibibytes * 1024;
  for (const MemoryController& controller : {
           MemoryController{"", "memory.max", "memory.current", ""},
           MemoryController{"memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
       }) {
    for (const fs::path& folder : cgroup_folders(root, controller.name)) {
      available = std::min(available, room_in(folder, controller).value_or(available));
    }
  }
  // What ulimit -d allows. "Max data size" is the only line with that word.
  const std::vector<std::string> limits = words_of(root / "proc/self/limits");
  if (const auto limit =
          number_at(limits, std::ranges::find(limits, "data") - limits.begin() + 2)) {
    const std::uint64_t used =
        number_after("VmData:", root / "proc/self/status").value_or(0) * 1024;
    available = std::min(available, *limit - std::min(*limit, used));
  }
  return available;
}

std::vector<int> allowed_cpus() {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(0, sizeof mask, &mask);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

void keep_to_cpus(const std::vector<int>& cpus) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

std::vector<int> share_of_cpus(const std::vector<int>& cpus, int part, int parts,
                               const fs::path& root) {
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::vector<int>> cores;
  for (const int cpu : cpus) cores[{node_of(root, cpu), core_of(root, cpu)}].push_back(cpu);
  if (std::ssize(cores) < parts) return cpus;
  std::vector<int> share;
  for (int index = 0; const auto& [place, threads] : cores) {
    if (index++ * parts / std::ssize(cores) == part)
      share.insert(share.end(), threads.begin(), threads.end());
  }
  return share;
}

int usable_cores(const std::vector<int>& cpus, const fs::path& root) {
  // A core's second hardware thread adds no vector units.
  std::set<std::uint64_t> cores;
  for (const int cpu : cpus) cores.insert(core_of(root, cpu));
  std::uint64_t usable = cores.size();
  const auto apply_quota = [&](auto quota, auto period) {
    if (quota && period > 0U) usable = std::min(usable, *quota / *period);
  };
  for (const fs::path& folder : cgroup_folders(root, "")) {
    const std::vector<std::string> limit = words_of(folder / "cpu.max");
    apply_quota(number_at(limit, 0), number_at(limit, 1));
  }
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    apply_quota(number_in(folder / "cpu.cfs_quota_us"), number_in(folder / "cpu.cfs_period_us"));
  }
  return std::max(1, static_cast<int>(usable));
}

std::uint64_t peak_memory() {
  return number_after("VmHWM:", "/proc/self/status").value_or(0) * 1024;
}

}  // namespace chaski
