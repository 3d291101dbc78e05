#include <dataparallel/records/record_source.hpp>
