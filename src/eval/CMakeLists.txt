chaski_library(eval SOURCES quality.cpp windows.cpp USES engine)
