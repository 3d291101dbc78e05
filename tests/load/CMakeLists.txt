dataparallel_test(loader SOURCES changing_runs.cpp delivery.cpp divided_resume.cpp reading.cpp read_ahead.cpp faults.cpp token_rows.cpp stuck.cpp
                  processes.cpp results.cpp feed.cpp fine_tuning.cpp model_inputs.cpp COMPONENTS loader format stored_plan)
