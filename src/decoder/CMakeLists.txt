chaski_library(decoder USES backend model)
