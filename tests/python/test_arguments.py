"""Whatever a user passes gets the right result or a clear error."""

import array
import sys

import dataparallel as dp
import numpy as np
import pyarrow
import pytest
import torch

LENGTHS = np.arange(60) % 17 + 1


def packed(lengths, size=60):
    return dp.indices(size) | dp.shuffle(seed=1) | dp.pack(lengths, max_tokens=40)


def pieces(plan):
    return [batch.pieces.tolist() for step in plan for batch in step]


def field_of_records():
    records = np.zeros(60, [("flag", "u1"), ("length", "<i4")])
    records["length"] = LENGTHS
    return records["length"]


FORMS = {
    **{name: LENGTHS.astype(name) for name in ["i1", "u1", "i2", "u2", "i4", "u4", "u8", "q", ">i4", ">u8"]},
    "list": LENGTHS.tolist(),
    "tuple of NumPy integers": tuple(LENGTHS),
    "strided": np.repeat(LENGTHS, 3)[::3],
    "reversed": LENGTHS[::-1].copy()[::-1],
    "column of a matrix": np.stack([LENGTHS, -LENGTHS], axis=1)[:, 0],
    "read-only": np.frombuffer(LENGTHS.tobytes(), "i8"),
    "unaligned": np.frombuffer(b"." + LENGTHS.tobytes(), "i8", offset=1),
    "field of records": field_of_records(),
    "array.array": array.array("H", LENGTHS),
    "tensor": torch.tensor(LENGTHS),
    "strided tensor": torch.tensor(np.repeat(LENGTHS, 2))[::2],
    "pyarrow chunks": pyarrow.chunked_array([LENGTHS[:7], LENGTHS[7:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_integers(form):
    assert pieces(packed(FORMS[form])) == pieces(packed(LENGTHS))
    assert list(dp.order(FORMS[form])) == LENGTHS.tolist()
    assert list(dp.indices(60) | dp.weighted(FORMS[form])) == list(dp.indices(60) | dp.weighted(LENGTHS))


@pytest.mark.parametrize("left", [LENGTHS, LENGTHS.tolist(), torch.tensor(LENGTHS)], ids=type)
def test_an_array_starts_a_pipeline(left):
    assert list(left | dp.shuffle(seed=3)) == LENGTHS[np.asarray(dp.indices(60) | dp.shuffle(seed=3))].tolist()


def test_a_broadcast_array_takes_no_memory():
    plan = dp.indices(10**12) | dp.steps(np.broadcast_to(5, 10**12), samples=100)
    assert plan[-1].tokens == 500


@pytest.mark.parametrize("empty", [[], (), np.zeros(0), np.zeros(0, "i4"), torch.zeros(0)], ids=repr)
def test_empty_arrays(empty):
    assert len(packed(empty, 0)) == 0
    assert np.asarray(dp.order(empty)).shape == (0,)
    with pytest.raises(dp.data_error, match="no entry in lengths"):
        packed(empty)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        (LENGTHS + 0.5, "lengths must hold integers, but holds float64"),
        (torch.ones(60), "holds float32"),
        (LENGTHS > 3, "holds bool"),
        (["1", "2"], "must hold integers"),
        ([1, None], "holds object"),
        ([2**70], "holds object"),
        (pyarrow.array([1, None]), "if no value is missing"),
        (np.ma.masked_less(LENGTHS, 3), "masked"),
        (LENGTHS.reshape(6, 10), "one dimension; this .*ndarray has 2"),
        (5, "one dimension; this int has 0"),
        ("lengths.npy", "this str has 0"),
        ({1, 2}, "this set has 0"),
        (iter([1, 2]), "one dimension"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_lengths(lengths, message):
    with pytest.raises(TypeError, match=message):
        packed(lengths)


@pytest.mark.parametrize("dtype", ["i1", "i8", ">i2"])
def test_a_negative_length_is_named(dtype):
    lengths = LENGTHS.astype(dtype)
    lengths[41] = -3
    with pytest.raises(dp.data_error, match=r"lengths\[41\] is -3"):
        packed(lengths)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dp.indices(-1), dp.config_error, "is -1; it must be 0 or more"),
        (lambda: dp.indices(2**63), dp.config_error, str(2**63)),
        (lambda: dp.indices(2**64), TypeError, "size: int"),
        (lambda: dp.indices(1e6), TypeError, "size: int"),
        (lambda: dp.batch(batches_per_step=-2), dp.config_error, "is -2"),
        (lambda: dp.shuffle(sead=1), TypeError, "seed"),
        (lambda: dp.pack(LENGTHS), TypeError, "max_tokens"),
        (lambda: dp.batch(tail="dorp"), dp.config_error, "tail is 'dorp'; it must be one of pad, drop, keep"),
        (lambda: dp.batch(tail=dp.oversize.skip), TypeError, "tail"),
        (lambda: 60 | dp.shuffle(), TypeError, r"use indices\(n\)"),
        (lambda: dp.indices(9) | dp.shard() | dp.batch(), TypeError, "a shard ends a pipeline"),
        (lambda: packed(LENGTHS) | dp.shuffle(), TypeError, "not a plan"),
        (lambda: dp.indices(9) | dp.deal(), TypeError, "put this after batch"),
        (lambda: packed(LENGTHS) | dp.deal(rank=1, ranks=2), dp.config_error, "batches_per_step"),
        (lambda: dp.indices(9) | dp.pack(LENGTHS, max_tokens=3), dp.data_error, "sample"),
        (lambda: dp.indices(3) | dp.weighted([1, float("nan"), 1]), dp.error, "weight"),
        (lambda: (dp.indices(9) | dp.batch())[0].tokens, dp.config_error, "without lengths"),
        (lambda: dp.balance(cost=3), TypeError, "function"),
        (lambda: dp.stats(packed(LENGTHS), cost=lambda batch: 1.5), TypeError, "cost is 1.5; it must be an integer"),
        (lambda: dp.stats(packed(LENGTHS), cost=lambda batch: -1), dp.config_error, "cost is -1"),
        (lambda: dp.stats(packed(LENGTHS), cost=lambda batch: 1 / 0), ZeroDivisionError, "zero"),
        (lambda: dp.train_on([(1, 2)]), TypeError, r"spans\[0\] holds 1; it must hold pairs"),
        (lambda: dp.train_on([3]), TypeError, "list of pairs"),
        (lambda: dp.train_on([[(1, -2)]]), dp.config_error, "size is -2"),
        (lambda: dp.sequence_lengths([[1], []]), dp.data_error, "sample 1 has no sequence"),
        (lambda: dp.make_plan([[0], [-1]]), dp.data_error, "is -1"),
        (lambda: dp.parse_checkpoint("step=3"), dp.checkpoint_error, "parse_checkpoint"),
        (lambda: dp.open_plan("/no/such/plan"), dp.storage_error, "/no/such/plan"),
        (lambda: dp.open_plan("/no/such/caf\udce9"), dp.storage_error, r"caf\\xe9"),
        (lambda: np.asarray(dp.indices(2**58)), MemoryError, "allocate"),
        (lambda: dp.plan(), TypeError, "no constructor"),
    ],
)
def test_a_mistake_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_subscripts():
    order = dp.indices(9) | dp.shuffle(seed=np.uint8(4))
    values = list(order)
    assert np.asarray(order).dtype == np.int64
    assert np.asarray(order, dtype="i4").tolist() == values
    for part in [slice(2, 5), slice(None, None, -2), slice(7, 99), slice(5, 2), slice(-99, None, -1)]:
        assert order[part].tolist() == values[part]
    assert order[-1] == order[np.int64(8)] == values[8]
    plan = packed(LENGTHS)
    batch = plan[0][0]
    assert torch.tensor(batch).tolist() == batch[:].tolist()
    for read in [order.__getitem__, plan.__getitem__, plan[0].__getitem__, batch.position, batch.targets_of]:
        for k in [99, -99, sys.maxsize, -sys.maxsize - 1]:
            with pytest.raises(IndexError):
                read(k)


def test_errors_have_the_hierarchy_of_cpp():
    for name in ["config", "data", "checkpoint", "comm", "storage", "cache"]:
        assert getattr(dp, f"{name}_error").__bases__ == (dp.error,)
    assert dp.missing_file_error.__bases__ == (dp.storage_error,)
    assert issubclass(dp.error, RuntimeError)
