chaski_library(quant USES base)
# Loading time is these loops, and only -O3 vectorises them.
target_compile_options(chaski_quant PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-O3;-fno-trapping-math>")
