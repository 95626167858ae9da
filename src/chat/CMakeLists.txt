chaski_library(chat USES tokenizer LINKS Boost::headers)
