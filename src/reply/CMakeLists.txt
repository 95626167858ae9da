chaski_library(reply USES text)
