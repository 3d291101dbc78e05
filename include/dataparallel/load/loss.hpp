#include <dataparallel/collate/loss.hpp>
