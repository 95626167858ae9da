pkg_check_modules(GRPC IMPORTED_TARGET grpc++ protobuf)
find_program(PROTOC protoc)
if(NOT GRPC_FOUND OR NOT PROTOC)
  message(WARNING "gRPC was not found, so the server will speak only HTTP")
  return()
endif()

# Outside src/, so that the linters leave it alone.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/inference.pb.cc
  COMMAND ${PROTOC} -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated} inference.proto
  DEPENDS inference.proto)
add_library(chaski_protocol STATIC ${generated}/inference.pb.cc)
target_include_directories(chaski_protocol SYSTEM PUBLIC ${generated})
target_link_libraries(chaski_protocol PUBLIC PkgConfig::GRPC)
target_compile_options(chaski_protocol PRIVATE -w PUBLIC -Og)
set_target_properties(chaski_protocol PROPERTIES CXX_CLANG_TIDY "")

chaski_module(grpc SOURCES call.cpp event_loop.cpp grpc_server.cpp messages.cpp methods.cpp
              LINKS chaski_protocol)
