if(DATAPARALLEL_TEST_ALL)
  dataparallel_example(finetune SOURCES main.cpp COMPONENTS format loader mpi shm)
  dataparallel_link_arrow(finetune table)
  add_test(NAME example_finetune
           COMMAND "${PROJECT_SOURCE_DIR}/tests/examples/finetune.sh" $<TARGET_FILE:finetune> "${DATAPARALLEL_PYTHON}")
endif()
