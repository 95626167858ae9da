chaski_test(train)
