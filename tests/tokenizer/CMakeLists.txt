chaski_test(tokenizer)
