# Each kernel path is the same source, compiled with the flags of its instruction set. They are
# always optimised: an inline function left out of line could be linked into other paths.
set(kernel_paths portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(avx512_vnni_flags ${avx512_flags} -mavx512vnni)
  set(avx512_bf16_flags ${avx512_vnni_flags} -mavx512bf16)
  list(APPEND kernel_paths avx2 avx512 avx512_vnni avx512_bf16)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(neon_dotprod_flags -march=armv8.2-a+dotprod)
  set(neon_i8mm_flags -march=armv8.2-a+dotprod+i8mm)
  list(APPEND kernel_paths neon neon_dotprod neon_i8mm)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "riscv64" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(rvv128_flags -march=rv64gcv)
  set(rvv256_flags -march=rv64gcv_zvl256b)
  list(APPEND kernel_paths rvv128 rvv256)
  set_source_files_properties(cpu/kernel_paths.cpp PROPERTIES COMPILE_DEFINITIONS CHASKI_RVV)
endif()

add_library(chaski_kernels OBJECT)
target_link_libraries(chaski_kernels PRIVATE chaski_ops)
target_compile_options(chaski_kernels PRIVATE -O2)
# Without vectors, clang reports the loops that it leaves rolled.
target_compile_options(chaski_kernels PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
if(CHASKI_SANITIZERS)
  target_compile_definitions(chaski_kernels PRIVATE CHASKI_SANITIZED)
endif()
foreach(path IN LISTS kernel_paths)
  target_sources(chaski_kernels PRIVATE cpu/kernels/paths/${path}.cpp)
  set_source_files_properties(cpu/kernels/paths/${path}.cpp PROPERTIES COMPILE_OPTIONS "${${path}_flags}")
endforeach()

chaski_library(backend EXCEPT cpu/kernels/ cuda/nvidia/ USES ops parallel)
target_sources(chaski_backend PRIVATE $<TARGET_OBJECTS:chaski_kernels>)
# Their plain loops are on the path of every token, and only -O3 vectorises them.
set_source_files_properties(step.cpp cpu/operations.cpp cpu/row_sampler.cpp cpu/attention/attention.cpp
  cpu/attention/kv_store.cpp cpu/attention/softmax_rows.cpp cpu/experts/grouped_matmul.cpp
  cpu/matmul/adapters.cpp cpu/matmul/band_runner.cpp
  cpu/matmul/dispatcher.cpp cpu/matmul/int16_matmul.cpp cpu/matmul/packed_matrix.cpp cpu/state/delta_net.cpp
  cpu/state/convolution.cpp cpu/pooling_operations.cpp cpu/stream_operations.cpp
  PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-O3;-fno-trapping-math>")

add_subdirectory(cuda)
