#include <dataparallel/records/same_files.hpp>
