#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace chaski {

// `root` is where /proc and /sys are found.

/// Bytes that this process can still take without being killed or swapped: the least that the host
/// and each enclosing cgroup allow. Page cache that can be reclaimed counts as available.
std::uint64_t available_memory(const std::filesystem::path& root = "/");

/// The CPUs in this thread's affinity mask.
std::vector<int> allowed_cpus();

/// How many compute threads can run at once: the physical cores among `cpus`, or the cgroup's CPU
/// quota if that is less.
int usable_cores(const std::vector<int>& cpus = allowed_cpus(),
                 const std::filesystem::path& root = "/");

/// Keeps this thread, and those that it starts, to these.
void keep_to_cpus(const std::vector<int>& cpus);

/// One of `parts` even runs of the cores among `cpus`, in the order of their NUMA nodes. With too
/// few cores, it is all of them.
std::vector<int> share_of_cpus(const std::vector<int>& cpus, int part, int parts,
                               const std::filesystem::path& root = "/");

/// The most memory that this process has held.
std::uint64_t peak_memory();

}  // namespace chaski
