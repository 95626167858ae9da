chaski_library(checkpoint
  SOURCES checkpoint.cpp container.cpp end_tokens.cpp ggml_types.cpp gguf.cpp layout.cpp
          safetensors.cpp
  USES base)
