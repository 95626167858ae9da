find_package(CURL REQUIRED)
pkg_check_modules(MINIZIP REQUIRED IMPORTED_TARGET GLOBAL minizip)

chaski_library(checkpoint
  SOURCES chat.cpp checkpoint.cpp container.cpp end_tokens.cpp ggml_types.cpp gguf.cpp
          gguf_writer.cpp http.cpp hub.cpp layout.cpp locate.cpp pickle.cpp pytorch.cpp
          safetensors.cpp safetensors_writer.cpp shards.cpp vocabulary.cpp zip.cpp
  USES base text
  LINKS CURL::libcurl PkgConfig::MINIZIP)
target_include_directories(chaski_checkpoint SYSTEM PRIVATE ${MINIZIP_INCLUDEDIR}/minizip)
