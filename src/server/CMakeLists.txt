
include(page/embed.cmake)

chaski_library(server EXCEPT grpc/ USES engine report LINKS Boost::headers)
target_include_directories(chaski_server SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)

if(NOT CMAKE_CROSSCOMPILING)
  # It compiles in far less time, and the server's work is small beside the model's.
  target_compile_options(chaski_server PRIVATE -O1)
  add_subdirectory(grpc)
endif()
