#pragma once

// Orders: which samples, in what sequence.

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/core/error.hpp>
#include <dataparallel/core/random.hpp>
#include <dataparallel/order/blend.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/in_lanes.hpp>
#include <dataparallel/order/make_order.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/order/shard.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/order/split.hpp>
#include <dataparallel/order/torch_shuffle.hpp>
#include <dataparallel/order/weighted.hpp>
