dataparallel_test(stream SOURCES split.cpp resume.cpp agreement.cpp lanes.cpp COMPONENTS shm)
