chaski_library(quant
  SOURCES format.cpp gguf_blocks.cpp random_rows.cpp tile.cpp weight_rows.cpp
  USES base)
# Loading time is these loops, and only -O3 vectorises them.
target_compile_options(chaski_quant PRIVATE $<$<CXX_COMPILER_ID:GNU>:-O3>)
