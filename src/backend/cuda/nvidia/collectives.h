#pragma once

#include "backend/cuda/kernel_args.h"
#include "backend/cuda/nvidia/queue.h"
#include "parallel/group.h"

struct ncclComm;

namespace chaski::backend::cuda {

/// The cards of a group. NCCL is opened only here, so that one card runs without it.
class Nccl {
 public:
  explicit Nccl(parallel::Group& group);
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  void run(const AllReduce& reduce, cudaStream_t stream) const;
  void run(const AllGather& gather, cudaStream_t stream) const;

 private:
  ncclComm* cards_ = nullptr;
};

}  // namespace chaski::backend::cuda
