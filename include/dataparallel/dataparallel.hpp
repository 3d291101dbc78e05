#pragma once

// Orders, plans, collectives, meshes, streams, local records and collation, which need only the standard library,
// threads and range-v3. The loader, the feed, `blend_run`, `connect` and `to_bytes` are included by name.

#include <dataparallel/collate.hpp>
#include <dataparallel/collate/online.hpp>
#include <dataparallel/collate/results.hpp>
#include <dataparallel/comm.hpp>
#include <dataparallel/mesh/cp_groups.hpp>
#include <dataparallel/mesh/groups.hpp>
#include <dataparallel/mesh/mesh.hpp>
#include <dataparallel/mesh/owners.hpp>
#include <dataparallel/mesh/sharing.hpp>
#include <dataparallel/order.hpp>
#include <dataparallel/plan.hpp>
#include <dataparallel/records.hpp>
#include <dataparallel/stream/stream.hpp>
