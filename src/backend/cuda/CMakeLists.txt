# The host's side is part of the program. Only what needs NVIDIA's toolkit is in the module.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS kernels/*.cu)
set_property(GLOBAL PROPERTY chaski_cuda_kernels ${kernels})
if(NOT CUDAToolkit_FOUND)
  return()
endif()

chaski_module(cuda SOURCES nvidia/blas.cpp nvidia/nvidia_gpu.cpp
  LINKS CUDA::cuda_driver CUDA::cudart_static CUDA::cublasLt fmt::fmt Boost::headers)
# In a wheel, the module is beside NVIDIA's wheels: those of CUDA 13, or those of CUDA 12.
set(library_folders cu13 cublas nccl)
list(TRANSFORM library_folders REPLACE ".+" "$ORIGIN/../nvidia/\\0/lib")
# CMake would otherwise end the path of the build with an empty entry, which means the working folder.
set_target_properties(chaski_cuda PROPERTIES BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "${library_folders};${CUDAToolkit_LIBRARY_DIR}")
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
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Werror=all-warnings>")
  set_source_files_properties(kernels/matmul/round_weights.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
endif()
