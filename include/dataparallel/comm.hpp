#pragma once

// Communicators, collectives and launchers. The shared-memory and MPI back ends are included by name.

#include <dataparallel/comm/all_to_all.hpp>
#include <dataparallel/comm/collectives.hpp>
#include <dataparallel/comm/gather_through_files.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/comm/in_order.hpp>
#include <dataparallel/comm/launch.hpp>
#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/comm/subgroup.hpp>
#include <dataparallel/comm/temporary_directory.hpp>
