#include <dataparallel/collate/token_batch.hpp>
