#pragma once

// libtorch has a CHECK of its own, which aborts. Its headers come first, so that Catch2's is the one that stays.
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/data/dataloader.h>
#include <torch/data/datasets/base.h>
#include <torch/utils.h>
#undef CHECK

#include <support/catch.hpp>
