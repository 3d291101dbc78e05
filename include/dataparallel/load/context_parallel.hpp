#include <dataparallel/collate/context_parallel.hpp>
