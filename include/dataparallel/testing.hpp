#pragma once

// Mocks and checks for users' tests. They need no test framework.

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/testing/check_communicator.hpp>
#include <dataparallel/testing/check_read_once.hpp>
#include <dataparallel/testing/check_storage.hpp>
#include <dataparallel/testing/laws.hpp>
#include <dataparallel/testing/memory_storage.hpp>
#include <dataparallel/testing/scripted_communicator.hpp>
#include <dataparallel/testing/thread_ranks.hpp>
