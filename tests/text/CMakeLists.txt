chaski_test(text)
