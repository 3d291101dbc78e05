dataparallel_test(order SOURCES blend.cpp block_shuffle.cpp order.cpp shard.cpp shuffle.cpp split_and_weighted.cpp torch_shuffle.cpp)

if(DATAPARALLEL_TEST_ALL)
  add_test(NAME order_torch_large COMMAND test_order [torch_large])
endif()
