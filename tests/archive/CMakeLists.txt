dataparallel_test(archive SOURCES tar.cpp compressed_lines.cpp npz.cpp released_indexes.cpp tfrecord.cpp COMPONENTS archive format loader)
if(DATAPARALLEL_TEST_ALL)
  set_tests_properties(archive PROPERTIES ENVIRONMENT "DATAPARALLEL_PYTHON=${DATAPARALLEL_PYTHON}")
endif()

# tfrecord.cpp tests the manual's own code, so that code becomes a header.
set(page "${PROJECT_SOURCE_DIR}/docs/own-reader.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${page}")
file(READ "${page}" rest)
set(code "")
while(rest MATCHES "```cpp\n([^`]*)```(.*)")
  string(APPEND code "${CMAKE_MATCH_1}")
  set(rest "${CMAKE_MATCH_2}")
endwhile()
string(REGEX MATCHALL "#include [^\n]*\n" includes "${code}")
string(REGEX REPLACE "#include [^\n]*\n" "" code "${code}")
list(JOIN includes "" includes)
file(CONFIGURE OUTPUT manual/own_format_page.hpp CONTENT [[
#pragma once
#include <dataparallel/dataparallel.hpp>
@includes@
namespace own_format_page {
namespace dp = dataparallel;
@code@
}
]] @ONLY)
find_package(Boost REQUIRED)
target_include_directories(test_archive SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/manual")
target_link_libraries(test_archive PRIVATE Boost::headers)
