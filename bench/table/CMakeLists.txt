if(DATAPARALLEL_TEST_ALL)
  dataparallel_benchmark(table SOURCES table.cpp COMPONENTS loader)
  dataparallel_link_arrow(bench_table table)
endif()
