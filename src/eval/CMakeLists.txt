chaski_library(eval USES engine)
