chaski_test(server)
