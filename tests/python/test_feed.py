"""Feeds on one rank: their sources, their batches and their checkpoints."""

import gc
import struct
import zipfile

import dataparallel as dp
import fsspec
import numpy as np
import pytest
import torch
from token_data import ALONE, DOCUMENTS, END, feed_of, packs_of, sequences_in, token_files, write_tokens


@pytest.fixture
def files(tmp_path):
    return token_files(dp.mapped_storage(write_tokens(tmp_path)))


def test_a_feed_gives_the_plans_samples_with_their_labels_and_weights(files):
    batches = list(feed_of(files, epochs=2))
    planned = [DOCUMENTS[k] for epoch in range(2) for step in packs_of(files)(epoch) for batch in step for k in batch]
    assert sequences_in(batches) == planned
    assert sequences_in(batches, "labels") == [tokens[1:] + [-100] for tokens in planned]
    assert sum(batch.ends_epoch for batch in batches) == 2
    first, second = batches[:2]
    targets = sum((batch.data["labels"] != -100).sum() for batch in (first, second))
    assert (first.ends_step, second.ends_step, first.step.targets, first.weight) == (False, True, targets, 1 / targets)


def test_a_closed_feed_keeps_its_checkpoint_and_another_goes_on_from_it(files):
    with feed_of(files, epochs=2) as feed:
        before = [next(feed) for _ in range(6)]
    assert (feed.checkpoint.step, feed.stats.batches) == (3, 6)
    with pytest.raises(dp.config_error, match="closed"):
        next(feed)
    after = feed_of(files, epochs=2, resume=dp.parse_checkpoint(str(feed.checkpoint)))
    assert sequences_in([*before, *after]) == sequences_in(feed_of(files, epochs=2))
    with pytest.raises(dp.checkpoint_error):
        feed_of(files, resume=feed.checkpoint, data_identity="other")


def test_an_array_outlives_its_batch_its_feed_and_its_source(tmp_path):
    feed = feed_of(token_files(dp.mapped_storage(write_tokens(tmp_path))), dp.collate_tokens(width=1024), epochs=9)
    tokens = torch.from_dlpack(next(feed).data["tokens"])
    copy = tokens.clone()
    assert sum(1 for _ in feed) > 50
    del feed
    gc.collect()
    assert tokens.equal(copy)


def test_pytorch_takes_a_batch_without_a_copy(files):
    for array in next(feed_of(files)).data.values():
        assert torch.from_dlpack(array).data_ptr() == array.ctypes.data


def test_presets_name_and_group_the_values(files):
    plain = next(feed_of(files, dp.collate_tokens(arrays=["offsets"]))).data
    assert set(plain) == {"tokens", "offsets"}
    data = next(feed_of(files, dp.collate_tokens(preset="flash_attention"), as_tensor=torch.from_dlpack)).data
    assert data["tokens"].tolist() == plain["tokens"][0].tolist()
    assert data["attention"]["cu_seqlens_q"].equal(torch.from_numpy(plain["offsets"]))
    assert data["attention"]["max_seqlen_k"] == np.diff(plain["offsets"]).max()
    assert next(feed_of(files, dp.collate_tokens(preset="hugging_face"))).data["use_cache"] is False
    packed = next(feed_of(files, dp.collate_tokens(preset="megatron"))).data["packed_seq_params"]
    assert packed["qkv_format"] == "thd" and packed["cu_seqlens_q_padded"] is packed["cu_seqlens_q"]


def test_megatron_files_and_cached_indexes(tmp_path):
    lengths = np.array([len(tokens) for tokens in DOCUMENTS], "int32")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, 40, 41)
    starts = 2 * (np.cumsum(lengths) - lengths)
    (tmp_path / "m.idx").write_bytes(header + lengths.tobytes() + starts.tobytes() + np.arange(41).tobytes())
    np.concatenate(DOCUMENTS).astype("uint16").tofile(tmp_path / "m.bin")
    disk, cache = dp.local_storage(tmp_path), tmp_path / "cache"
    for source in (
        dp.megatron_records(disk, ["m.idx"]),
        dp.map_megatron(ALONE, disk, ["m.idx"], directory=cache),
        dp.token_records(ALONE, disk, ["m.bin"], directory=cache, token_bytes=2, end_of_document=END),
    ):
        assert sorted(sequences_in(feed_of(source))) == DOCUMENTS
    kept = dp.megatron_records(disk, ["m.idx"]).lengths
    assert (np.asarray(kept) == lengths).all()


def test_rows_and_blends(files):
    stream = sum(DOCUMENTS, [])
    rows = dp.indices(40) | dp.concatenate(files.lengths, length=16, overlap=0)
    cut = [stream[first : first + 16] for first in range(0, len(stream), 16)]
    source = dp.row_records(rows, files)
    assert sorted(sequences_in(feed_of(source))) == sorted(cut)
    with pytest.raises(dp.config_error, match="not from rows"):
        dp.row_records(rows, source)

    for other, records in (files, DOCUMENTS), (source, cut):
        mixed = dp.blend([dp.blend_source(rows), dp.blend_source(dp.indices(len(other)))], size=30)
        blended = dp.blended_records(mixed, [source, other])
        wanted = [(cut, records)[k][item] for k, item in map(mixed.origin, mixed)]
        assert sorted(sequences_in(feed_of(blended, plan_of=packs_of(blended, mixed)))) == sorted(wanted)


def test_a_run_whose_weights_change_goes_on_with_the_tokens_that_it_has_not_seen(files, tmp_path):
    np.save(tmp_path / "code.npy", np.arange(10_000, 10_400))
    code = dp.token_records(dp.local_storage(tmp_path), ["code.npy"])

    def rows_until(step, weight, saved):
        sources = [dp.named_source("web", 1, files.lengths), dp.named_source("code", weight, code.lengths)]
        batching = dp.batch_options(size=4, batches_per_step=1)
        until = dp.run_point(step=step)
        run = dp.blend_run(
            dp.run_recipe(sources=sources, row_length=8, overlap=0, batching=batching, until=until), saved
        )
        feed = feed_of(dp.blended_rows(run, [files, code]), plan_of=lambda epoch: run.plan)
        return np.concatenate([batch.data["tokens"].ravel() for batch in feed]), feed.checkpoint

    first, saved = rows_until(4, 1, None)
    second, _ = rows_until(8, 3, saved)
    assert ((first >= 10_000).mean(), (second >= 10_000).mean()) == (0.5, 0.75)
    assert set(first) & set(second) <= {END}


class counting_storage:
    def __init__(self, folder):
        self.folder, self.bytes = folder, 0

    def list(self, folder):
        return [self.stat(path.name) for path in (self.folder / folder).iterdir()]

    def stat(self, name):
        return dp.file_info(name, (self.folder / name).stat().st_size)

    def read(self, name, offset, size):
        self.bytes += size
        return (self.folder / name).read_bytes()[offset : offset + size]


def test_a_storage_in_python_is_read_once_also_through_rows_and_blends(tmp_path):
    storage = counting_storage(write_tokens(tmp_path))
    files = token_files(storage)
    rows = dp.indices(40) | dp.concatenate(files.lengths, length=16)
    mixed = dp.blend([dp.blend_source(rows)], size=len(rows), shuffle=False)
    storage.bytes = 0
    source = dp.blended_records(mixed, [dp.row_records(rows, files)])
    feed = feed_of(source, plan_of=lambda epoch: mixed | dp.batch(size=2), read_threads=1)
    assert sum(batch.step.samples for batch in feed) == len(rows)
    assert 0 < storage.bytes <= sum(path.stat().st_size for path in tmp_path.iterdir()) and feed.stats.reads < 10


def test_fsspec(tmp_path):
    with zipfile.ZipFile(write_tokens(tmp_path) / "all.zip", "w") as archive:
        for name in "a.npy", "b.npy":
            archive.write(tmp_path / name, f"train/{name}")
            fsspec.filesystem("memory").pipe(f"/data/{name}", (tmp_path / name).read_bytes())
    for url in str(tmp_path), "memory://data/", f"zip://::{tmp_path}/all.zip":
        storage = dp.fsspec_storage(*fsspec.url_to_fs(url))
        assert sorted(sequences_in(feed_of(token_files(storage), epochs=5))) == sorted(DOCUMENTS * 5)
        with pytest.raises(dp.missing_file_error, match="c.npy"):
            dp.token_records(storage, ["c.npy"])


def test_a_storages_faults_are_named_and_can_be_retried(tmp_path):
    storage = counting_storage(write_tokens(tmp_path))
    files, retrying = token_files(storage), token_files(dp.retrying_storage(storage, retry_delay=0.001))
    read, faults = storage.read, [OSError("busy")]

    def flaky(*place):
        if faults:
            raise faults.pop()
        return read(*place)

    storage.read = flaky
    assert sorted(sequences_in(feed_of(retrying))) == DOCUMENTS and not faults
    for wrong, message in (lambda *_: b"x", "gave 1 bytes"), (lambda *_: None, "TypeError"), (lambda: 0, "argument"):
        storage.read = wrong
        with pytest.raises(dp.storage_error, match=message):
            list(feed_of(files))


def test_wrong_arguments(files, tmp_path):
    with pytest.raises(dp.error, match="not dealt"):
        feed_of(files, plan_of=lambda epoch: packs_of(files)(0) | dp.deal(rank=0, ranks=1))
    with pytest.raises(dp.config_error):
        feed_of(files, workers=-1)
    with pytest.raises(dp.config_error, match="hugging_face"):
        dp.collate_tokens(preset="hf")
    with pytest.raises(dp.config_error, match="no array 'label'"):
        dp.collate_tokens(arrays=["label"])
    with pytest.raises(TypeError, match="mapped_storage"):
        dp.token_records(tmp_path, ["a.npy"])
    with pytest.raises(TypeError, match="list of names"):
        dp.token_records(dp.local_storage(tmp_path), "a.npy")
    with pytest.raises(dp.config_error, match="does not divide"):
        dp.mesh(ALONE, tp=2)
    with pytest.raises(dp.config_error, match="init_process_group"):
        dp.torch_communicator()
    with pytest.raises(IndexError):
        files[40]


@pytest.mark.parametrize(
    ("raised", "seen"), [(MemoryError,) * 2, (KeyboardInterrupt,) * 2, (StopIteration, RuntimeError)]
)
def test_a_batch_is_not_lost_if_as_tensor_raises(files, raised, seen):
    taken = []

    def as_tensor(array):
        if len(taken) == 3:  # The last batch of the second step.
            raise raised
        return array

    feed = feed_of(files, as_tensor=as_tensor)
    with pytest.raises(seen):
        taken.extend(feed)
    with pytest.raises(dp.config_error, match="closed"):
        next(feed)
    assert sequences_in([*taken[:2], *feed_of(files, resume=feed.checkpoint)]) == sequences_in(feed_of(files))


def test_a_token_that_does_not_fit_spoils_only_its_record_of_a_large_batch(tmp_path):
    documents = [[2**40 if k in (3, 20, 39) else k + 2, END] for k in range(40)]
    np.save(tmp_path / "a.npy", np.concatenate(documents))
    source = token_files(dp.mapped_storage(tmp_path))
    plan = dp.indices(40) | dp.shuffle(seed=1) | dp.batch(size=40)
    feed = feed_of(source, dp.collate_tokens(layout="packed"), plan_of=lambda epoch: plan, max_bad_records=3)
    assert sorted(sequences_in(feed)) == [tokens for tokens in documents if tokens[0] < 2**40]
    assert "3 bad records" in repr(feed.stats)
