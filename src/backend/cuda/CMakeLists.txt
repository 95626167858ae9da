# The host's side is part of the program. Only what needs NVIDIA's toolkit is in the module.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS kernels/*.cu)
set_property(GLOBAL PROPERTY chaski_cuda_kernels ${kernels})
if(NOT CUDAToolkit_FOUND)
  return()
endif()

chaski_module(cuda SOURCES nvidia/blas.cpp nvidia/nvidia_gpu.cpp
  LINKS CUDA::cuda_driver CUDA::cudart_static CUDA::cublasLt fmt::fmt)
find_path(NCCL_HEADERS nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_HEADERS)
  target_sources(chaski_cuda PRIVATE nvidia/collectives.cpp)
  target_include_directories(chaski_cuda SYSTEM PRIVATE ${NCCL_HEADERS})
else()
  target_sources(chaski_cuda PRIVATE nvidia/no_collectives.cpp)
endif()
# The linters read the kernels as the tests compile them for the host.
if(NOT CHASKI_LINT)
  target_sources(chaski_cuda PRIVATE ${kernels})
  target_include_directories(chaski_cuda PRIVATE nvidia)
  target_compile_options(chaski_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo;-Werror=all-warnings>")
  set_source_files_properties(kernels/matmul/round_weights.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
endif()
