dataparallel_test(collate SOURCES allocation.cpp arrays.cpp collate.cpp context_parallel.cpp loss.cpp online.cpp reference.cpp sharing.cpp
                              presets.cpp samples.cpp train_on.cpp)
