#include <dataparallel/collate/collate_options.hpp>
