"""What the recorded digests do not cover: loss masks, stats, checkpoints and the package itself."""

import ast
import copy
import pickle
import re
import subprocess
import sys
from pathlib import Path

import dataparallel as dp
import numpy as np
import pytest
from torch.utils.data import DistributedSampler

ROOT = Path(__file__).parent.parent.parent
LENGTHS = np.arange(200) % 23 + 2


def packed(seed=1):
    return dp.indices(200) | dp.shuffle(seed=seed) | dp.pack(LENGTHS, max_tokens=64, batches_per_step=4)


def contents(plan):
    return [(step.number, [list(batch) for batch in step]) for step in plan]


def test_a_shard_agrees_with_pytorch():
    theirs = DistributedSampler(range(103), num_replicas=4, rank=3, seed=5)
    theirs.set_epoch(2)
    ours = dp.indices(103) | dp.torch_shuffle(seed=5, epoch=2) | dp.shard(rank=3, ranks=4)
    assert list(ours) == list(theirs)
    assert [ours.is_filler(-2), ours.is_filler(-1), ours.position(1), ours.dropped] == [False, True, 7, 0]


def test_loss_masks_in_each_form():
    masks = [np.random.default_rng(n).random(length) < 0.5 for n, length in enumerate(LENGTHS)]
    spans = [dp.spans_from_mask(mask) for mask in masks]
    flat = np.concatenate(spans)
    for form in [
        spans,
        [dp.spans_from_labels(np.where(mask, 7, -100)) for mask in masks],
        [dp.spans_from_labels(np.where(mask, 7, -100).astype("u2")) for mask in masks],
        [[tuple(pair) for pair in pairs.tolist()] for pairs in spans],
        dp.span_column(offsets=np.cumsum([0, *map(len, spans)]), firsts=flat[:, 0], sizes=flat[:, 1]),
    ]:
        plan = packed() | dp.train_on(form)
        assert dp.stats(plan).targets == sum(mask[1:].sum() for mask in masks)
        batch = plan[0][0]
        targets = [k for first, size in dp.target_spans(batch, 0) for k in range(first, first + size)]
        assert targets == [k for k in np.flatnonzero(masks[batch[0]]) if k > 0]
    assert dp.stats(packed() | dp.mask_prompts(LENGTHS - 1)).targets == 200
    with pytest.raises(dp.data_error, match="must ascend"):
        dp.stats(packed() | dp.train_on(dp.span_column(offsets=[0] * 200 + [2], firsts=[1], sizes=[1])))


def test_a_blend_joins_lengths_and_masks():
    mixed = dp.blend([dp.blend_source(dp.indices(3)), dp.blend_source([1, 0])], size=4, shuffle=False)
    lengths = mixed.join([[10, 11, 12], np.array([20, 21])])
    assert list(lengths) == [10, 11, 12, 21, 20]
    assert (mixed.items, mixed.origin(3)) == (5, (1, 1))
    assert sorted(map(mixed.draw, range(4))) == [(0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 1, 0)]
    plan = mixed | dp.batch(lengths) | dp.train_on(mixed.join_spans([None, [[(5, 2)], []]]))
    assert dp.stats(plan).targets == 9 + 10 + 2


def test_token_rows():
    rows = dp.indices(2) | dp.concatenate([3, 7], length=4, tail="drop")
    assert rows.pieces(0).tolist() == [[0, 0, 3], [1, 0, 2]]
    assert (list(rows.lengths), rows.dropped_tokens) == ([5, 5], 1)
    assert dp.stats(rows | dp.batch(rows.lengths) | dp.train_on(rows.spans([[(1, 2)], []]))).targets == 2


def test_stats():
    plan = packed()
    quality = dp.quality_options(next_epoch=packed(), source_of=lambda sample: sample % 2)
    found = dp.stats(plan, ranks=3, quality=quality)
    assert (found.samples, found.tokens, found.steps) == (200, LENGTHS.sum(), len(plan))
    assert found.fill == LENGTHS.sum() / (64 * found.batches)
    assert (found.quality.source_samples, found.quality.returning_batches) == ([0.5, 0.5], 1)
    assert str(found).startswith(f"{len(plan)} steps, {found.batches} batches, 200 samples")
    assert dp.stats(plan | dp.deal(rank=2, ranks=3), cost=lambda batch: dp.cost.quadratic(batch)).idle == found.idle
    assert dp.mean_step(plan).samples == 200 / len(plan)
    assert dp.costliest_batch(plan, len).sequences == max(len(batch) for step in plan for batch in step)


def test_checkpoints():
    at = dp.make_checkpoint(packed() | dp.deal(rank=1, ranks=2), epoch=3, step=2, data_identity="v1")
    assert {at} == {pickle.loads(pickle.dumps(at)), copy.deepcopy(at), dp.parse_checkpoint(str(at))}
    assert (at.epoch, at.step) == (3, 2) and at != str(at)
    assert contents(packed() | dp.resume(at, data_identity="v1")) == contents(packed())[2:]
    with pytest.raises(dp.checkpoint_error, match="the order changed"):
        packed(2) | dp.resume(at, data_identity="v1")
    with pytest.raises(dp.checkpoint_error, match="identity of the data"):
        packed() | dp.resume(at)


def test_a_longer_plan_resumes_only_if_asked():
    at = dp.make_checkpoint(dp.indices(10) | dp.batch(size=2), step=3)
    longer = dp.indices(20) | dp.batch(size=2)
    assert list((longer | dp.resume(at, future_may_differ=True))[0][0]) == [6, 7]
    with pytest.raises(dp.checkpoint_error):
        longer | dp.resume(at)


def test_a_stored_plan(tmp_path):
    dp.save_plan(packed(), tmp_path / "plan")
    assert contents(dp.open_plan(str(tmp_path / "plan"))) == contents(packed())


def test_it_needs_only_numpy():
    program = """if True:
        import sys
        before = set(sys.modules)
        import dataparallel as dp
        list(dp.batch_sampler([3, 1] | dp.batch(), dp.deal()))
        print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"""
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name for name in imported if not name.startswith("_")} == {"dataparallel", "numpy"}


def test_the_version_is_the_projects():
    assert f"project(dataparallel VERSION {dp.__version__} " in (ROOT / "CMakeLists.txt").read_text()


def test_every_name_has_a_stub_and_a_docstring():
    package = Path(dp.__file__).parent
    assert (package / "py.typed").exists()
    text = (package / "_core.pyi").read_text()
    assert "::" not in text, "a signature names a C++ type that is not bound"
    nodes = ast.parse(text).body
    stubs = {node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "") for node in nodes}
    assert {name for name in vars(dp._core) if not name.startswith("_")} <= stubs
    definitions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    assert [node.name for node in definitions if not ast.get_docstring(node)] == []


def test_the_manuals_programs_run(tmp_path):
    program = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL))
    assert "batch_sampler" in program
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, timeout=120)


def test_the_readmes_program_runs(tmp_path):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/tokens.npy", np.array([1, 2, 3, 50256] * 10_000, dtype=np.uint16))
    done = subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, timeout=120, capture_output=True)
    assert done.stdout.count(b"True") == 3  # A step in each epoch.
