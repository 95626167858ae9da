chaski_test(bench)
