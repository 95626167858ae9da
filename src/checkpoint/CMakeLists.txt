pkg_check_modules(MINIZIP REQUIRED IMPORTED_TARGET GLOBAL minizip)

chaski_library(checkpoint
  SOURCES chat.cpp checkpoint.cpp container.cpp end_tokens.cpp ggml_types.cpp gguf.cpp
          gguf_writer.cpp layout.cpp locate.cpp pickle.cpp pytorch.cpp
          safetensors.cpp safetensors_writer.cpp shards.cpp vocabulary.cpp zip.cpp
          hub/cache.cpp hub/name.cpp hub/repository.cpp hub/retries.cpp hub/settings.cpp
  USES base text
  LINKS PkgConfig::MINIZIP)
target_include_directories(chaski_checkpoint SYSTEM PRIVATE ${MINIZIP_INCLUDEDIR}/minizip)
if(CMAKE_CROSSCOMPILING)
  target_sources(chaski_checkpoint PRIVATE no_http.cpp hub/no_digest.cpp)
else()
  find_package(CURL REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto)
  target_sources(chaski_checkpoint PRIVATE http.cpp hub/digest.cpp)
  target_link_libraries(chaski_checkpoint PRIVATE CURL::libcurl OpenSSL::Crypto)
endif()
