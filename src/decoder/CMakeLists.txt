chaski_library(decoder SOURCES decoder.cpp layer.cpp USES backend)
