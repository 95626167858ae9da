chaski_library(grammar USES reply tokenizer LINKS Boost::headers PkgConfig::UTF8PROC)
