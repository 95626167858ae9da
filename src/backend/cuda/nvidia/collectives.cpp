#include "backend/cuda/nvidia/collectives.h"

#include <dlfcn.h>
#include <nccl.h>

#include "backend/cuda/kernels/kernels.h"

namespace chaski::backend::cuda {
namespace {

void* find(const char* name) {
  static void* const library = dlopen("libnccl.so.2", RTLD_NOW);
  void* const address = library != nullptr ? dlsym(library, name) : nullptr;
  if (address == nullptr)
    throw Error(
        "several GPUs need NCCL, and libnccl.so.2 cannot be loaded; install libnccl2, or "
        "chaski[cuda] with pip");
  return address;
}

#define CHASKI_NCCL(function) reinterpret_cast<decltype(&(function))>(find(#function))

void check_nccl(ncclResult_t status) {
  if (status == ncclSuccess) return;
  throw DeviceError(std::string("NCCL failed: ") + CHASKI_NCCL(ncclGetErrorString)(status) +
                    "; NCCL_DEBUG=WARN says more");
}

ncclDataType_t nccl_type(FloatType type) {
  if (type == FloatType::F32) return ncclFloat32;
  return type == FloatType::F16 ? ncclFloat16 : ncclBfloat16;
}

}  // namespace

Nccl::Nccl(parallel::Group& group) {
  ncclUniqueId meeting{};
  if (group.rank() == 0) check_nccl(CHASKI_NCCL(ncclGetUniqueId)(&meeting));
  meeting = group.gathered<ncclUniqueId>({&meeting, 1})[0];
  check_nccl(CHASKI_NCCL(ncclCommInitRank)(&cards_, group.size(), meeting, group.rank()));
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has found the library
Nccl::~Nccl() {
  // Destroying it would wait for ranks that may have died.
  CHASKI_NCCL(ncclCommAbort)(cards_);
}

void Nccl::run(const AllReduce& reduce, cudaStream_t stream) const {
  static const auto all_reduce = CHASKI_NCCL(ncclAllReduce);
  const Rows& rows = reduce.summed;
  check_nccl(all_reduce(rows.data, rows.data, std::size_t{1} * reduce.rows * rows.stride,
                        nccl_type(rows.type), ncclSum, cards_, stream));
}

void Nccl::run(const AllGather& gather, cudaStream_t stream) const {
  static const auto all_gather = CHASKI_NCCL(ncclAllGather);
  check_nccl(all_gather(gather.own.data, gather.all.data, gather.rows * gather.own.row_bytes(),
                        ncclChar, cards_, stream));
}

void launch(Queue& queue, const AllReduce& reduce) {
  queue.ranks->run(reduce, queue.stream);
}

void launch(Queue& queue, const AllGather& gather) {
  queue.ranks->run(gather, queue.stream);
}

}  // namespace chaski::backend::cuda
