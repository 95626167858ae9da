chaski_library(tokenizer USES text LINKS Boost::headers PkgConfig::UTF8PROC)
