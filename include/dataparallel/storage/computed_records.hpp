#include <dataparallel/records/computed_records.hpp>
