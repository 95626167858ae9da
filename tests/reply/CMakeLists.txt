chaski_test(reply LINKS chaski_chat chaski_grammar)
