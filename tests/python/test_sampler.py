"""The batch sampler under PyTorch's and torchdata's loaders."""

import itertools
import json
import pickle

import dataparallel as dp
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded", "ignore:.*worker processes")

LENGTHS = np.arange(90) % 13 + 2
DATA = range(90)  # A sample is its index.


def plan_of(epoch):
    return dp.indices(90) | dp.shuffle(seed=7, epoch=epoch) | dp.pack(LENGTHS, max_tokens=32, batches_per_step=6)


def sampler_for(rank=0, ranks=2, **options):
    return dp.batch_sampler(plan_of, dp.deal(rank=rank, ranks=ranks), **{"epochs": 2, **options})


def loader_for(sampler, kind=DataLoader, workers=0, **options):
    return kind(DATA, batch_sampler=sampler, collate_fn=list, num_workers=workers, **options)


def through_json(state):
    return json.loads(json.dumps(state))


WHOLE = [list(batch) for epoch in range(2) for step in plan_of(epoch) | dp.deal(ranks=2) for batch in step]
FIRST_EPOCH = sum(map(len, plan_of(0) | dp.deal(ranks=2)))


def test_a_pass_gives_the_dealt_batches():
    sampler = sampler_for()
    assert list(loader_for(sampler)) == list(loader_for(sampler)) == WHOLE
    assert len(sampler) == len(WHOLE)
    assert [k + 1 for k, batch in enumerate(sampler) if batch.ends_epoch] == [FIRST_EPOCH, len(WHOLE)]


def test_it_resumes_after_every_batch():
    sampler = sampler_for()
    states = [sampler.state_dict()] + [sampler.state_dict() for _ in loader_for(sampler)]
    for done, state in enumerate(states):
        resumed = sampler_for()
        resumed.load_state_dict(through_json(state))
        assert resumed.state_dict() == state
        assert list(resumed) == WHOLE[done:]
        assert list(resumed) == WHOLE


def test_a_state_of_version_1_resumes():
    text = (
        "dataparallel-checkpoint version=2 epoch=0 step=1 size=90 order=d2a42b0e883a1ff0 lengths=bb9affd66fa233e7 "
        "options=f9131432375be253 data=6e789e6aa1b965f4 done=1 done-order=d2a42b0e883a1ff0 "
        "done-lengths=bb9affd66fa233e7 done-sizes=53e1bdfd4196a12c skips=0 history=none check=bc131c9011fa7bdc"
    )
    sampler = sampler_for()
    sampler.load_state_dict({"version": 1, "checkpoint": text, "batches": 1, "ranks": 2})
    assert list(sampler) == WHOLE[4:]


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_it_resumes_under_workers_that_read_ahead(context):
    sampler = sampler_for()
    loader = loader_for(sampler, workers=2, multiprocessing_context=context, prefetch_factor=4, persistent_workers=True)
    states = [sampler.state_dict() for _ in sampler.track(loader)]
    for done in [1, FIRST_EPOCH - 1, FIRST_EPOCH, len(WHOLE)]:
        sampler.load_state_dict(states[done - 1])
        rest = list(sampler.track(loader))
        assert [batch for batch, _ in rest] == [data for _, data in rest] == WHOLE[done:]


def test_a_state_that_would_skip_batches_is_refused():
    sampler = sampler_for()
    batches = iter(loader_for(sampler, workers=2))
    next(batches)
    with pytest.raises(dp.checkpoint_error, match=r"sampler\.track\(loader\)"):
        sampler.state_dict()


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (1, "spawn")])
def test_a_stateful_loader(workers, context):
    # Each start goes on from the last one's state. Spawning takes seconds.
    state, taken = {}, []
    for batches in [4, None] if context == "spawn" else [0, 4, 1, FIRST_EPOCH - 5, None]:
        sampler = sampler_for()
        loader = loader_for(sampler, StatefulDataLoader, workers, multiprocessing_context=context)
        loader.load_state_dict(state)
        for batch, data in itertools.islice(sampler.track(loader), batches):
            assert batch == data
            taken.append(data)
        state = pickle.loads(pickle.dumps(loader.state_dict()))
    assert taken == WHOLE


def test_a_stateful_loader_needs_no_tracking():
    loader = loader_for(sampler_for(), StatefulDataLoader, 2, snapshot_every_n_steps=3)
    taken = list(itertools.islice(loader, 7))
    resumed = loader_for(sampler_for(), StatefulDataLoader, 2, snapshot_every_n_steps=3)
    resumed.load_state_dict(loader.state_dict())
    assert taken + list(resumed) == WHOLE
    with pytest.raises(dp.checkpoint_error, match="read ahead"):
        loader.batch_sampler.state_dict()
    with pytest.raises(dp.config_error, match="snapshot_every_n_steps"):
        loader.batch_sampler.track(loader)


@pytest.mark.parametrize("done", [2, FIRST_EPOCH, FIRST_EPOCH + 2])
def test_a_loop_that_sets_the_epoch(done):
    def run(sampler):
        loader = loader_for(sampler, workers=1)
        for epoch in range(sampler.epoch, 2):
            sampler.set_epoch(epoch)
            yield from (data for _, data in sampler.track(loader))

    sampler, resumed = sampler_for(epochs=1), sampler_for(epochs=1)
    taken = list(itertools.islice(run(sampler), done))
    resumed.load_state_dict(sampler.state_dict())
    assert taken + list(run(resumed)) == WHOLE


def train(dealer_of, ranks, weight, state=None, steps=None):
    """Gradient descent on the mean loss of each step's targets, with gradients averaged over the ranks."""
    samplers = [dp.batch_sampler(plan_of, dealer_of(rank, ranks), epochs=2) for rank in range(ranks)]
    if state:
        for sampler in samplers:
            sampler.load_state_dict(state)
    weight = torch.tensor(weight, dtype=torch.float64, requires_grad=True)
    for together in zip(*(sampler.track(loader_for(sampler)) for sampler in samplers), strict=True):
        for batch, data in together:
            loss = sum((LENGTHS[sample] - 1) * (weight - sample) ** 2 for sample in data)
            (loss * batch.loss_weight / ranks).backward()
        (ends_step,) = {batch.ends_step for batch, _ in together}
        if ends_step:
            weight.data -= 0.01 * weight.grad
            weight.grad = None
            if steps is not None and (steps := steps - 1) == 0:
                break
    return weight.item(), samplers[-1].state_dict()


@pytest.mark.parametrize(
    "dealer_of",
    [lambda rank, ranks: dp.deal(rank=rank, ranks=ranks), lambda r, n: dp.divide(rank=r, ranks=n, max_tokens=20)],
    ids=["deal", "divide"],
)
def test_a_run_that_goes_from_4_ranks_to_3_ends_as_plain_descent_does(dealer_of):
    expected = 0.0
    for step in [*plan_of(0), *plan_of(1)]:
        samples = np.concatenate(list(step))
        expected -= 0.01 * np.average(2 * (expected - samples), weights=LENGTHS[samples] - 1)
    weight, state = train(dealer_of, 4, 0.0, steps=3)
    assert train(dealer_of, 3, weight, state)[0] == pytest.approx(expected, rel=1e-12)


class CutSamples:
    def __getitems__(self, batch):
        return [(sample, offset, length, batch.is_filler) for sample, offset, length in batch.pieces.tolist()]


def test_a_worker_learns_of_pieces_and_filler():
    plan = dp.indices(1) | dp.pack([10], max_tokens=4, oversize="split", batches_per_step=4)
    found = []
    for rank in range(2):
        sampler = dp.batch_sampler(plan, dp.deal(rank=rank, ranks=2))
        found += itertools.chain(*DataLoader(CutSamples(), batch_sampler=sampler, collate_fn=list, num_workers=1))
    assert sorted(piece[:3] for piece in found if not piece[3]) == [(0, 0, 4), (0, 4, 4), (0, 8, 2)]
    assert len(found) == 4


def test_a_changing_run():
    def sampler_with(weight, state=None):
        sources = [dp.named_source("web", 1, LENGTHS), dp.named_source("code", weight, LENGTHS[:40])]
        recipe = dp.run_recipe(sources, batching=dp.batch_options(size=4), until=dp.run_point(step=10))
        run = dp.blend_run(recipe, state and dp.parse_checkpoint(state["checkpoint"]))
        return run, dp.batch_sampler(run.plan, dp.deal())

    run, sampler = sampler_with(0)
    drawn = [run.blend.origin(k) for batch in itertools.islice(sampler, 4) for k in batch]
    run, sampler = sampler_with(1, sampler.state_dict())
    assert dp.parse_checkpoint(sampler.state_dict()["checkpoint"]).step == 4
    drawn += [run.blend.origin(k) for batch in sampler for k in batch]
    assert len(set(drawn)) == 40 and sum(source for source, _ in drawn) == 12


def test_what_is_refused():
    sampler = sampler_for()
    next(itertools.islice(sampler, FIRST_EPOCH, None))
    state = sampler.state_dict()
    for other, message in [
        (sampler_for(ranks=3), "save it after a batch that ends a step"),
        (sampler_for(epochs=1), r"set_epoch\(1\)"),
        (sampler_for(data_identity="other"), "identity"),
    ]:
        other.load_state_dict(state)
        for _ in range(2):
            with pytest.raises(dp.checkpoint_error, match=message):
                next(iter(other))
    for damaged in [{}, state["checkpoint"], {**state, "version": 2}, {**state, "checkpoint": "step=1"}]:
        with pytest.raises(dp.checkpoint_error):
            sampler.load_state_dict(damaged)
    with pytest.raises(TypeError, match="not yet dealt"):
        dp.batch_sampler(plan_of(0) | dp.deal(), dp.deal())
    with pytest.raises(dp.config_error, match="another sampler"):
        sampler.track(loader_for(sampler_for()))
    with pytest.raises(dp.config_error, match="would hang"):
        next(iter(dp.batch_sampler(dp.indices(0) | dp.batch(), dp.deal(), epochs=dp.no_limit)))


def test_a_pass_that_has_failed_raises_again_and_does_not_seem_to_end():
    plans = {0: dp.indices(4) | dp.batch(size=4)}
    batches = iter(dp.batch_sampler(plans.__getitem__, dp.deal(rank=0, ranks=1), epochs=2))
    assert next(batches) == [0, 1, 2, 3]
    for _ in range(2):
        with pytest.raises(KeyError):
            next(batches)
