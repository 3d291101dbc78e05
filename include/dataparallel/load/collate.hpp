#include <dataparallel/collate/collate.hpp>
