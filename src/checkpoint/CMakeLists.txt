pkg_check_modules(MINIZIP REQUIRED IMPORTED_TARGET GLOBAL minizip)

chaski_library(checkpoint
  SOURCES chat.cpp checkpoint.cpp container.cpp end_tokens.cpp ggml_types.cpp gguf.cpp
          gguf_writer.cpp hub/repository.cpp layout.cpp locate.cpp pickle.cpp pytorch.cpp
          safetensors.cpp safetensors_writer.cpp shards.cpp vocabulary.cpp zip.cpp
  USES base text
  LINKS PkgConfig::MINIZIP)
target_include_directories(chaski_checkpoint SYSTEM PRIVATE ${MINIZIP_INCLUDEDIR}/minizip)
if(CMAKE_CROSSCOMPILING)
  target_sources(chaski_checkpoint PRIVATE no_http.cpp)
else()
  find_package(CURL REQUIRED)
  target_sources(chaski_checkpoint PRIVATE http.cpp)
  target_link_libraries(chaski_checkpoint PRIVATE CURL::libcurl)
endif()
