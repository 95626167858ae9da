chaski_library(grammar USES tokenizer LINKS Boost::headers PkgConfig::UTF8PROC)
