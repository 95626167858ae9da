find_package(CURL REQUIRED)

chaski_library(checkpoint
  SOURCES chat.cpp checkpoint.cpp container.cpp end_tokens.cpp ggml_types.cpp gguf.cpp http.cpp
          hub.cpp layout.cpp locate.cpp safetensors.cpp vocabulary.cpp
  USES base text
  LINKS CURL::libcurl)
