chaski_library(model
  SOURCES architecture.cpp built_in_shapes.cpp footprint.cpp llama.cpp model.cpp random_weights.cpp
          rope.cpp spec.cpp tensor_finder.cpp
  USES base checkpoint quant text)
