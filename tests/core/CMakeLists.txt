dataparallel_test(core SOURCES core.cpp)
math(EXPR version "${PROJECT_VERSION_MAJOR} * 10000 + ${PROJECT_VERSION_MINOR} * 100 + ${PROJECT_VERSION_PATCH}")
target_compile_definitions(test_core PRIVATE DATAPARALLEL_PACKAGE_VERSION=${version})
