chaski_library(engine USES decoder)
