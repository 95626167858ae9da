chaski_test(grammar)
