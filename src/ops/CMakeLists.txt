chaski_library(ops USES quant)
