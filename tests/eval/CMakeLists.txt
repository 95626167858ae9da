chaski_test(eval)
