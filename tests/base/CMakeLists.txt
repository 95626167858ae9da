chaski_test(base)
