chaski_library(report USES text)
