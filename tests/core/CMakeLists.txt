dataparallel_test(core SOURCES core.cpp)
