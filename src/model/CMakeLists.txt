chaski_library(model USES checkpoint grammar quant)
