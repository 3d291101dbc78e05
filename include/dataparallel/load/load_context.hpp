#include <dataparallel/collate/load_context.hpp>
