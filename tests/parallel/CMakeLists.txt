chaski_test(parallel)
