chaski_library(chat USES reply tokenizer LINKS Boost::headers)
