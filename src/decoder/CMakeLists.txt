chaski_library(decoder SOURCES decoder.cpp USES backend)
