chaski_test(chat)
