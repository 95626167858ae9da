chaski_test(server SOURCES mailbox_test.cpp replica_chooser_test.cpp)
