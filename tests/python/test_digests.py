"""Python's orders, plans and checkpoints against the digests that are recorded for C++."""

import functools
import re
from pathlib import Path

import dataparallel as dp
import numpy as np
import pytest

RECORDED = {
    name: int(value, 16)
    for name, value in re.findall(
        r'expect\(\s*"([^"]+)",\s*(0x[0-9a-f]{16})',
        (Path(__file__).parent.parent / "portability/digests.cpp").read_text(),
    )
}


def digest_of(*parts):
    gamma, mask = 0x9E3779B97F4A7C15, 2**64 - 1
    state = gamma
    for part in parts:
        for value in [len(part), *part.encode()] if isinstance(part, str) else [part]:
            x = ((state ^ value) + gamma) & mask
            x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & mask
            x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & mask
            state = x ^ (x >> 31)
    return state


def digest_of_step(step):
    words = [step.number, len(step)]
    for batch in step:
        pieces = batch.pieces.ravel().tolist() if batch.has_lengths else [n for k in batch for n in (k, 0, 0)]
        words += [len(batch), int(batch.is_filler), *pieces]
    return digest_of(*words)


def fingerprint(made):
    if isinstance(made, dp.order):
        own = re.search(r"order=(\w+)", str(dp.make_checkpoint(made | dp.batch())))[1]
        return digest_of(*made[-20_000:].tolist(), int(own, 16), made[len(made) // 3])
    if isinstance(made, dp.plan):
        return digest_of(digest_of(*map(digest_of_step, made)), str(dp.make_checkpoint(made)))
    return digest_of(*(n for step in made for n in [digest_of_step(step), *(b.cp_shard.ranks for b in step)]))


@functools.cache
def up_to(longest):
    return np.array([dp.sample_key(k, seed=longest) % longest + 1 for k in range(6000)])


def shuffled(size):
    return dp.indices(size) | dp.shuffle(seed=7, epoch=3)


def blocks(size, seed):
    return dp.indices(size) | dp.block_shuffle(seed=seed, block_size=37, buffer_blocks=4, lanes=6)


ORDER, LENGTHS, GROUPS = shuffled(6000), up_to(300), up_to(3)
UNEVEN = np.where(np.arange(6000) % 16 == 0, 12 * LENGTHS, LENGTHS)
SOURCES = [
    dp.blend_source(dp.indices(300), 0.5, 9000),
    dp.blend_source(dp.indices(9000), 0.3141, 70_001),
    dp.blend_source(shuffled(70), 0.01, 500),
]
PACKED = ORDER | dp.pack(LENGTHS, max_tokens=512, batches_per_step=8)
STEPS = ORDER | dp.steps(UNEVEN, samples=500)
ROWS = ORDER | dp.concatenate(LENGTHS, length=128)


def product(samples, longest):
    return samples * longest[0] * longest[1]


CASES = {
    "shuffle past 2^30": lambda: shuffled(2**40 + 1),
    "shuffle of a range": lambda: up_to(99) | dp.shuffle(seed=1),
    "torch_shuffle": lambda: dp.indices(5000) | dp.torch_shuffle(seed=7, epoch=3),
    "block_shuffle": lambda: dp.indices(9001) | dp.block_shuffle(seed=7, block_size=100, buffer_blocks=12),
    "shard": lambda: dp.order(list(shuffled(5000) | dp.shard(rank=6, ranks=7, layout="contiguous"))),
    "split": lambda: (shuffled(5005) | dp.split(train=0.7, validation=0.2, test=0.1))[1],
    "weighted": lambda: dp.indices(7) | dp.weighted([0.1, 0.7, 3e-9, 0, 2.5, 1e-310, 0.333], seed=7, size=5000),
    "weighted without replacement": lambda: dp.indices(6000) | dp.weighted(up_to(50), replacement=False),
    "blend": lambda: dp.blend(
        SOURCES, seed=7, size=9000, exhausted="repeat", changes=[dp.weight_change(4000, [1, 1, 2])]
    ),
    "blend with a tiny share": lambda: dp.blend(
        [dp.blend_source(dp.indices(n), weight) for n, weight in [(300, 0.7), (50, 0.3), (9, 1e-9)]],
        size=10**12,
        exhausted=dp.exhausted.repeat,
        shares=dp.blend_shares.exact,
    ),
    "blend by tokens": lambda: dp.blend(SOURCES, size=9000, exhausted="stop", unit="tokens"),
    "concatenate": lambda: ROWS | dp.batch(ROWS.lengths, size=4),
    "batch": lambda: ORDER | dp.batch(size=7, batches_per_step=3, tail="drop"),
    "batch in groups": lambda: ORDER | dp.batch(size=7, groups=GROUPS, window=1000),
    "bucket": lambda: ORDER | dp.bucket(LENGTHS, max_tokens=1024, max_samples=32, multiple_of=8),
    "bucket with few buckets": lambda: ORDER | dp.bucket(LENGTHS, max_tokens=1024, groups=GROUPS, buckets=5),
    "bucket_by_cost": lambda: ORDER | dp.bucket_by_cost([LENGTHS, GROUPS], product, max_cost=2000),
    "bucket_by_cost with a tolerance": lambda: (
        ORDER | dp.bucket_by_cost([UNEVEN, up_to(220) + 60], product, max_cost=1_100_000, length_tolerance=5)
    ),
    "pack": lambda: PACKED,
    "pack of long samples": lambda: ORDER | dp.pack(LENGTHS, max_tokens=301, min_length=70),
    "pack of pieces": lambda: ORDER | dp.pack(LENGTHS, max_tokens=100, oversize="split", groups=GROUPS),
    "pack in windows": lambda: ORDER | dp.pack(LENGTHS, max_tokens=256, oversize="truncate", window=700),
    "pack of ends": lambda: ORDER | dp.pack(LENGTHS, max_tokens=256, oversize="keep_end"),
    "pack of sequences": lambda: (
        ORDER
        | dp.pack(dp.sequence_lengths([n] * (1 + k % 3) for k, n in enumerate(LENGTHS)), max_tokens=2048, multiple_of=8)
    ),
    "balance": lambda: PACKED | dp.ramp(every=4) | dp.balance(window=16),
    "make_plan": lambda: dp.make_plan([[4, 1], [0]], LENGTHS),
    "remaining": lambda: dp.remaining(
        PACKED | dp.skip_steps(first=100, steps=5) | dp.resume(dp.make_checkpoint(PACKED, step=90))
    ),
    "steps by samples": lambda: STEPS,
    "steps by tokens": lambda: (
        ORDER | dp.steps(UNEVEN, tokens=20_000, tail="drop") | dp.ramp(start=999, increment=4000)
    ),
    "divide": lambda: STEPS | dp.divide(rank=5, ranks=8, max_tokens=4096, sample_cost=lambda n: 384 * n + n * n),
    "divide with CP": lambda: (
        STEPS
        | dp.divide(rank=9, ranks=60, max_tokens=1024, max_cp=8, sample_cost=dp.cost.transformer(64), multiple_of=4)
    ),
    "divide with several budgets": lambda: (
        STEPS
        | dp.divide(
            rank=1,
            ranks=3,
            max_tokens=4096,
            sample_cost=up_to(77),
            max_samples=20,
            budgets=[dp.sample_budget(up_to(50), 400)],
        )
    ),
    "divide into padded batches": lambda: (
        STEPS | dp.divide(rank=2, ranks=8, max_tokens=2048, max_cp=2, layout="padded")
    ),
    "batch in lanes": lambda: blocks(6000, 7) | dp.batch(size=7, batches_per_step=12),
    "pack in lanes": lambda: blocks(6000, 7) | dp.pack(LENGTHS, max_tokens=512, batches_per_step=12),
}


@pytest.mark.parametrize("name", CASES)
def test_it_has_the_digest_of_cpp(name):
    assert fingerprint(CASES[name]()) == RECORDED[name]


def test_sample_key():
    assert dp.sample_key(5, seed=7, epoch=3, draw=1) == RECORDED["sample_key"]


@pytest.mark.parametrize(("row_length", "name"), [(0, "a changed run of samples"), (50, "a changed run of rows")])
def test_a_changed_run(row_length, name):
    lengths = np.array([1 + digest_of(k) % 300 for k in range(2000)])

    def recipe(size, block_size, **options):
        return dp.run_recipe(
            [
                dp.named_source("a", 0.7, lengths[:size], block_size=block_size),
                dp.named_source("b", 0.3, lengths, max_passes=2, block_size=block_size),
            ],
            seed=7,
            row_length=row_length,
            until=dp.run_point(step=90),
            schedule=[dp.scheduled_weights(from_=dp.run_point(step=10), to=dp.run_point(step=50), weights={"b": 0.1})],
            unit="tokens",
            **options,
        )

    first = dp.blend_run(recipe(900, 0, batching=dp.pack_options(max_tokens=4096, batches_per_step=2, window=200)))
    at = dp.parse_checkpoint(str(dp.make_checkpoint(first.plan, step=21)))
    run = dp.blend_run(recipe(1000, 10, batching=dp.batch_options(size=20, batches_per_step=4), lanes=2, buffer=30), at)
    found = 0
    for step in range(90):
        for use in run.documents_in(step):
            found = digest_of(found, use.source, use.document, use.offset)
    assert found == RECORDED[name]
    assert [step.number for step in run.plan] == list(range(21, 90))
    assert [source.name for source in run.forecast()] == ["a", "b"]
    use = run.documents_in(5)[0]
    assert 5 in run.steps_with(use.source, use.document)
