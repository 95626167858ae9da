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
add_custom_target(protocol_sources DEPENDS ${generated}/inference.pb.cc)
add_dependencies(generated_headers protocol_sources)
add_library(chaski_protocol STATIC ${generated}/inference.pb.cc)
add_dependencies(chaski_protocol protocol_sources)
target_include_directories(chaski_protocol SYSTEM PUBLIC ${generated})
target_link_libraries(chaski_protocol PUBLIC PkgConfig::GRPC)
target_compile_options(chaski_protocol PRIVATE -w PUBLIC -Og)
set_target_properties(chaski_protocol PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

chaski_module(grpc LINKS chaski_protocol)
chaski_sources(chaski_grpc)
