chaski_library(train USES convert engine report LINKS PkgConfig::YAML)
# Only -O3 vectorises the loops between the matmuls.
file(GLOB loops CONFIGURE_DEPENDS operations/*.cpp optimizer.cpp)
set_source_files_properties(${loops}
  PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-O3;-fno-trapping-math>;-fno-math-errno")
