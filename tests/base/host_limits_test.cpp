#include "base/system/host_limits.h"

#include <numeric>

#include <gtest/gtest.h>
#include <sched.h>

#include "support/scratch_folder.h"

namespace chaski {
namespace {

constexpr std::uint64_t kGiB = 1ULL << 30;

/// A host with 256 GiB and 64 cores.
class LargeHost : public ::testing::Test {
 protected:
  LargeHost() {
    root.write("proc/meminfo",
               "MemTotal: 270000000 kB\nMemFree: 9 kB\nMemAvailable: 268435456 kB\n");
    std::iota(cpus.begin(), cpus.end(), 0);
  }
  void set(const std::string& file, const std::string& text) {
    root.write("sys/fs/cgroup/" + file, text + "\n");
  }
  static std::string gib(int count) { return std::to_string(count * kGiB); }

  testing::ScratchFolder root;
  std::vector<int> cpus = std::vector<int>(64);
};

TEST_F(LargeHost, WithoutLimitsAllOfItIsAvailable) {
  root.write("proc/self/cgroup", "0::/\n");
  set("memory.max", "max");
  set("cpu.max", "max 100000");
  set("memory/memory.limit_in_bytes", "9223372036854771712");
  set("cpu/cpu.cfs_quota_us", "-1");
  set("cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(available_memory(root.path()), 256 * kGiB);
  EXPECT_EQ(usable_cores(cpus, root.path()), 64);
}

TEST_F(LargeHost, CgroupV2LimitCountsPageCacheAsAvailable) {
  root.write("proc/self/cgroup", "0::/\n");
  set("memory.max", gib(4));
  set("memory.current", gib(3));
  set("memory.stat", "anon " + gib(1) + "\ninactive_file " + gib(1) + "\nactive_file " + gib(1));
  EXPECT_EQ(available_memory(root.path()), 3 * kGiB);
}

TEST_F(LargeHost, CgroupV1LimitIsFoundAtTheMountPointOfAContainer) {
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n");
  set("memory/memory.limit_in_bytes", gib(4));
  set("memory/memory.usage_in_bytes", gib(3));
  set("memory/memory.stat", "inactive_file 0\ntotal_inactive_file " + gib(2));
  EXPECT_EQ(available_memory(root.path()), 3 * kGiB);
}

TEST_F(LargeHost, AnAncestorsLimitApplies) {
  root.write("proc/self/cgroup", "0::/pod/app\n");
  set("pod/memory.max", gib(4));
  set("pod/app/memory.max", "max");
  set("other/memory.max", gib(1));
  EXPECT_EQ(available_memory(root.path()), 4 * kGiB);
}

TEST_F(LargeHost, ALimitOnDataCountsWhatIsMappedAlready) {
  root.write("proc/self/limits",
             "Max file size 5 5 bytes\nMax data size " + gib(3) + " unlimited bytes\n");
  root.write("proc/self/status", "VmData:\t 1048576 kB\n");
  EXPECT_EQ(available_memory(root.path()), 2 * kGiB);
}

TEST_F(LargeHost, CgroupV2QuotaLimitsThreads) {
  root.write("proc/self/cgroup", "0::/app\n");
  set("app/cpu.max", "200000 100000");
  EXPECT_EQ(usable_cores(cpus, root.path()), 2);
  set("app/cpu.max", "50000 100000");
  EXPECT_EQ(usable_cores(cpus, root.path()), 1);
}

TEST_F(LargeHost, CgroupV1QuotaLimitsThreads) {
  root.write("proc/self/cgroup", "6:cpuset:/\n5:cpu,cpuacct:/app\n");
  set("cpu/app/cpu.cfs_quota_us", "200000");
  set("cpu/app/cpu.cfs_period_us", "100000");
  EXPECT_EQ(usable_cores(cpus, root.path()), 2);
}

TEST_F(LargeHost, AffinityAndSiblingsLimitThreads) {
  EXPECT_EQ(usable_cores({4, 36}, root.path()), 2);
  root.write("sys/devices/system/cpu/cpu4/topology/thread_siblings_list", "4,36\n");
  root.write("sys/devices/system/cpu/cpu36/topology/thread_siblings_list", "4,36\n");
  EXPECT_EQ(usable_cores({4, 36}, root.path()), 1);
}

TEST_F(LargeHost, RanksGetWholeCoresOfOneNode) {
  // Nodes alternate, and the second threads of the four cores come last.
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string folder = "sys/devices/system/cpu/cpu" + std::to_string(cpu);
    root.write(folder + "/topology/thread_siblings_list", std::to_string(cpu % 4) + ",7\n");
    root.write(folder + "/node" + std::to_string(cpu % 2), "");
  }
  cpus.resize(8);
  EXPECT_EQ(share_of_cpus(cpus, 0, 2, root.path()), (std::vector{0, 4, 2, 6}));
  EXPECT_EQ(share_of_cpus(cpus, 3, 4, root.path()), (std::vector{3, 7}));
  EXPECT_EQ(share_of_cpus(cpus, 3, 5, root.path()), cpus);
}

TEST(HostLimits, FollowTheRealAffinityMask) {
  cpu_set_t before;
  cpu_set_t one;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  CPU_ZERO(&one);
  CPU_SET(allowed_cpus().back(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(usable_cores(), 1);
  sched_setaffinity(0, sizeof before, &before);
}

}  // namespace
}  // namespace chaski
