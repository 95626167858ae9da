find_package(Eigen3 3.4 REQUIRED NO_MODULE)

chaski_library(convert USES decoder LINKS Eigen3::Eigen)
# Only -O3 vectorises the loops between the matmuls. At that level g++ 12 sees an overflow inside
# fmt that cannot happen.
set_source_files_properties(float_matrix.cpp gptq.cpp merged_folder.cpp
  PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-O3;-fno-trapping-math;-Wno-stringop-overflow>")
