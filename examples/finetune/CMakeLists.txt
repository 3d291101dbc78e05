option(DATAPARALLEL_FINETUNE_EXAMPLE "Build examples/finetune, which needs Arrow, without the full tests" OFF)

if(DATAPARALLEL_TEST_ALL OR DATAPARALLEL_FINETUNE_EXAMPLE)
  dataparallel_example(finetune SOURCES main.cpp COMPONENTS format loader mpi shm)
  dataparallel_link_arrow(finetune table)
endif()
if(DATAPARALLEL_TEST_ALL)
  add_test(NAME example_finetune
           COMMAND "${PROJECT_SOURCE_DIR}/tests/examples/finetune.sh" $<TARGET_FILE:finetune> "${DATAPARALLEL_PYTHON}")
endif()
