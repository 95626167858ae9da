chaski_library(model USES checkpoint grammar ops)
