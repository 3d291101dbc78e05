"""What test_torchrun.py runs on three ranks: the example as a user starts it, and then the loss of a rank."""

import os
import runpy
import sys

import dataparallel as dp
import pytest
import torch.distributed as dist


def lose_a_rank(folder):
    comm = dp.torch_communicator()
    store = dp.make_token_store(comm, [[1, 2, 3]] * 30, list, directory=folder, key="lost")
    feed = dp.feed(comm, dp.mesh(comm), lambda epoch: dp.indices(30) | dp.batch(size=1, batches_per_step=3), store)
    next(feed)

    if (child := os.fork()) == 0:
        with pytest.raises(dp.config_error, match="forked child"):
            dp.mesh(comm)
        del comm, feed
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

    dist.barrier()
    if comm.rank == 2:
        os._exit(0)  # Without an error, so that torchrun does not end the others.
    with pytest.raises(dp.comm_error, match="torch: all_gather failed"):
        list(feed)
    assert feed.checkpoint.step == 1
    print("noticed the lost rank")


if __name__ == "__main__":
    end = dist.destroy_process_group
    dist.destroy_process_group = lambda: None  # The example's group is used once more.
    runpy.run_module("finetune", run_name="__main__")
    sys.stdout.flush()
    lose_a_rank(sys.argv[1])
    end()
