chaski_test(quant)
