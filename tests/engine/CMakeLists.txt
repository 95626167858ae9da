chaski_test(engine)
