"""Usage: first_batch.py [SAMPLES]

The time and the memory to a rank's first batch: our batch sampler over PyTorch's DistributedSampler and BatchSampler.
Each figure comes from a new process, which has imported both libraries and used each sampler once on a few samples.
"""

import multiprocessing
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import dataparallel as dp
from torch.utils.data import BatchSampler, DistributedSampler

RANKS = 8
BATCH_SIZE = 32
RUNS = 5


def pytorch(samples: int) -> list[int]:
    sampler = DistributedSampler(range(samples), num_replicas=RANKS, rank=0, seed=7)
    return next(iter(BatchSampler(sampler, BATCH_SIZE, drop_last=False)))


def first_of(order: dp.order) -> list[int]:
    plan = order | dp.batch(size=BATCH_SIZE, batches_per_step=RANKS)
    return next(iter(dp.batch_sampler(plan, dp.deal(rank=0, ranks=RANKS))))


def shuffle(samples: int) -> list[int]:
    return first_of(dp.indices(samples) | dp.shuffle(seed=7))


def torch_shuffle(samples: int) -> list[int]:
    return first_of(dp.indices(samples) | dp.torch_shuffle(seed=7))


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(first_batch: Callable[[int], list[int]], samples: int) -> tuple[float, int]:
    """Seconds, and the growth of the peak resident memory."""
    first_batch(100)
    before, start = peak_bytes(), time.perf_counter()
    batch = first_batch(samples)
    seconds = time.perf_counter() - start
    assert len(set(batch)) == BATCH_SIZE
    return seconds, peak_bytes() - before


def main(samples: int) -> None:
    figures = {}
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as processes:
        for first_batch in (pytorch, shuffle, torch_shuffle):
            runs = [processes.apply(measure, (first_batch, samples)) for _ in range(RUNS)]
            seconds, peak = figures[first_batch] = [statistics.median(column) for column in zip(*runs, strict=True)]
            print(
                f"{first_batch.__name__:14} {seconds * 1000:9.3f} ms {peak / 2**20:8.2f} MiB; over DistributedSampler: "
                f"time {seconds / figures[pytorch][0]:.5f}, memory {peak / figures[pytorch][1]:.5f}"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
