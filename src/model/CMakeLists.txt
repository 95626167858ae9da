chaski_library(model USES base checkpoint quant text)
