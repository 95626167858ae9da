chaski_library(parallel EXCEPT mpi_world USES base)
target_link_libraries(chaski_parallel PUBLIC Boost::headers)
# Only -O3 vectorises its loop.
set_source_files_properties(ordered_all_reduce.cpp PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-O3>")

if(NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(MPI IMPORTED_TARGET ompi-c)
endif()
if(MPI_FOUND)
  chaski_module(mpi SOURCES mpi_world.cpp LINKS PkgConfig::MPI)
  target_compile_definitions(chaski_mpi PRIVATE OMPI_SKIP_MPICXX)
endif()
