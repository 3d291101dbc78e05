dataparallel_test(plan COMPONENTS stored_plan loader
                  SOURCES balance.cpp batch.cpp budgets.cpp changes.cpp changes_counted.cpp checkpoint.cpp concatenate.cpp divide.cpp extending.cpp
                          fairness.cpp future.cpp groups.cpp lanes.cpp laws.cpp lifetimes.cpp long_runs.cpp pipelines.cpp properties.cpp schedule.cpp steps.cpp
                          stored.cpp tightness.cpp)
