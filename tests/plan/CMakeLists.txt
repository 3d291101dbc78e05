dataparallel_test(plan COMPONENTS stored_plan loader
                  SOURCES balance.cpp batch.cpp budgets.cpp checkpoint.cpp concatenate.cpp extending.cpp laws.cpp
                          lifetimes.cpp long_runs.cpp properties.cpp schedule.cpp stored.cpp tightness.cpp)
