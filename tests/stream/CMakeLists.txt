dataparallel_test(stream SOURCES split.cpp resume.cpp agreement.cpp lanes.cpp loading.cpp COMPONENTS shm loader)
