#pragma once

// Orders, and plans: steps of batches, dealing and checkpoints.

#include <dataparallel/order.hpp>
#include <dataparallel/plan/balance.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/bucket_by_cost.hpp>
#include <dataparallel/plan/checkpoint.hpp>
#include <dataparallel/plan/checkpoint_text.hpp>
#include <dataparallel/plan/concatenate.hpp>
#include <dataparallel/plan/cost.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/divide.hpp>
#include <dataparallel/plan/make_plan.hpp>
#include <dataparallel/plan/make_planner.hpp>
#include <dataparallel/plan/mean_step.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/plan.hpp>
#include <dataparallel/plan/prompts.hpp>
#include <dataparallel/plan/ramp.hpp>
#include <dataparallel/plan/remaining.hpp>
#include <dataparallel/plan/sequence_lengths.hpp>
#include <dataparallel/plan/skip_steps.hpp>
#include <dataparallel/plan/stats.hpp>
#include <dataparallel/plan/steps.hpp>
#include <dataparallel/plan/train_on.hpp>
