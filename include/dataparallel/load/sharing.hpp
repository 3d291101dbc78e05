#include <dataparallel/mesh/sharing.hpp>
