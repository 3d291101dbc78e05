dataparallel_test(order SOURCES blend.cpp block_shuffle.cpp order.cpp shard.cpp shuffle.cpp split_and_weighted.cpp torch_shuffle.cpp)

if(DATAPARALLEL_TEST_ALL)
  add_test(NAME order_torch_large COMMAND ${tests} [torch_large])
  set_tests_properties(order_torch_large PROPERTIES ENVIRONMENT ${DATAPARALLEL_HUGE_PAGES})
endif()
