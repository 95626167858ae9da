#include "backend/cuda/runtime/device_memory.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "both_devices.h"
#include "support/thread_group.h"

namespace chaski::backend::cuda {
namespace {

// One card allows only one rank, for which NCCL launches no kernel. So this shows that NCCL loads,
// starts and can be captured, and says nothing of traffic between cards.
TEST(CudaCollectives, RunInsideAGraph) {
  testing::ThreadGroup::run(1, [](parallel::Group& group) {
    constexpr int kRows = 3;
    constexpr int kColumns = 256;
    const std::unique_ptr<Gpu> gpu = open_gpu();
    gpu->join(group);
    const DeviceRows own(*gpu, kRows, kColumns, FloatType::BF16);
    const DeviceRows all(*gpu, kRows, kColumns, FloatType::BF16);
    const auto bytes_of = [&](const Rows& rows) {
      std::vector<std::byte> bytes(kRows * rows.row_bytes());
      gpu->copy(bytes.data(), rows.data, bytes.size());
      gpu->mark()->wait();
      return bytes;
    };
    const std::unique_ptr<Graph> graph = gpu->capture([&] {
      gpu->launch(AllReduce{kRows, own.rows});
      gpu->launch(AllGather{kRows, own.rows, all.rows});
    });
    ASSERT_NE(graph, nullptr);
    for (const std::uint64_t key : {1, 2}) {
      gpu->launch(DrawWeights{kRows, kColumns, {key}, own.rows});
      const std::vector<std::byte> drawn = bytes_of(own.rows);
      graph->launch();
      EXPECT_EQ(bytes_of(all.rows), drawn);
    }
  });
}

}  // namespace
}  // namespace chaski::backend::cuda
