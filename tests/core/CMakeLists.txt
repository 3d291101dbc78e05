dataparallel_test(core SOURCES core.cpp plain_vector.cpp)
