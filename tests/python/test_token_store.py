"""Token stores that a Python function builds."""

import dataparallel as dp
import datasets
import numpy as np
import pyarrow as pa
import pytest
import tokenizers
import torch
from token_data import ALONE, feed_of, trained_tokens


@pytest.fixture
def make(tmp_path):
    return lambda source, parse, key="test", **options: dp.make_token_store(
        ALONE, source, parse, directory=tmp_path / "cache", key=key, **options
    )


def lines_of(folder, content):
    (folder / "a.txt").write_bytes(content)
    return dp.line_records(dp.local_storage(folder), ["a.txt"])


def samples_of(store):
    return [store[k].tolist() for k in range(len(store))]


def test_a_batch_tokeniser_is_a_parser_and_runs_once(make, tmp_path):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "é": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    lines = lines_of(tmp_path, "\ufeffa é\r\n\r\né b a".encode())
    store = make(lines, tokenizer.encode_batch)
    assert samples_of(store) == [[1, 2], [2, 0, 1]]
    assert make(lines, lambda texts: 1 / 0).identity == store.identity
    assert samples_of(dp.open_token_store(ALONE, store.folder)) == samples_of(store)
    tokenizer.enable_padding(direction="left", length=8)
    assert samples_of(make(lines, tokenizer.encode_batch, "padded")) == samples_of(store)


def test_every_form_of_a_result(make):
    results = [
        [1, 2],
        None,
        np.array([3, 0, 4], "uint16")[::2],
        [[5, 6], {"input_ids": [7, 8, 9], "labels": [-100, -100, 9]}],
        dp.tokenised_sample([10, 11, 12, 13], trained=[(1, 1), (3, 1)], sequences=[2, 2]),
        {"input_ids": [14, 15, 16], "assistant_masks": [False, True, False]},
    ]
    store = make(results, list, batch_size=4, data_identity="results")
    assert samples_of(store) == [[1, 2], [3, 4], [5, 6], [7, 8, 9], [10, 11, 12, 13], [14, 15, 16]]
    assert (list(store.source_records), store.dropped_records) == ([0, 2, 3, 3, 4, 5], 1)
    assert trained_tokens(store) == [2, 4, 6, 9, 11, 13, 15]
    (batch,) = feed_of(store, plan_of=lambda epoch: dp.indices(6) | dp.pack(store.sequence_lengths, max_tokens=99))
    assert sorted(np.diff(batch.data["sample_offsets"])) == [1, 1, 1, 1, 1, 2]


def test_tables_and_data_sets_come_in_slices(make):
    data = datasets.Dataset.from_dict({"text": [f"text {k}" for k in range(30)]})

    def parse(rows):
        return {"input_ids": [list(text.encode()) for text in rows["text"]]}

    for order in data, data.shuffle(seed=1), data.shuffle(seed=2):  # The key is the same, but not the fingerprint.
        assert samples_of(make(order, parse, batch_size=7)) == parse(order)["input_ids"]
    table = pa.table(data[:])
    assert samples_of(make(table, lambda rows: parse(rows.to_pydict()), batch_size=7)) == parse(data)["input_ids"]


@pytest.mark.parametrize(
    ("source_of", "parse"),
    [
        (list, list),
        (np.array, list),
        (lambda rows: list(torch.tensor(rows)), list),
        (lambda rows: pa.table({"input_ids": rows}), pa.Table.to_pydict),
        (lambda rows: pa.table({"input_ids": [[9, 9], *rows]}).slice(1), pa.Table.to_pydict),
    ],
)
def test_content_that_changes_but_keeps_its_length_is_tokenised_anew(make, source_of, parse):
    rows = [[k, k + 1] for k in range(1000)]
    first = source_of(rows)
    assert samples_of(make(first, parse)) == rows
    assert samples_of(make(source_of(rows), lambda _: 1 / 0)) == rows
    rows[777] = [5, 5]
    assert samples_of(make(source_of(rows), parse)) == rows


def test_data_identity_stands_for_the_content(make, tmp_path):
    unpicklable = [lambda: 1]
    with pytest.raises(dp.error, match="cannot be pickled.*data_identity"):
        make(unpicklable, list)
    assert samples_of(make(unpicklable, lambda rows: [[rows[0]()]], data_identity="a")) == [[1]]
    assert samples_of(make([[2]], list, data_identity="a")) == [[1]]
    assert samples_of(make([[2]], list, data_identity="b")) == [[2]]
    with pytest.raises(dp.config_error, match="leave data_identity out"):
        make(lines_of(tmp_path, b"1"), list, data_identity="a")


def test_a_fault_names_its_record_and_keeps_its_traceback(make, tmp_path):
    def parse(texts):
        return [[int(text)] for text in texts]

    with pytest.raises(dp.cache_error, match="record 2 of 'a.txt'.*ValueError: invalid literal") as raised:
        make(lines_of(tmp_path, b"1\n2\nx\n4\n"), parse)
    assert isinstance(raised.value.__cause__, ValueError) and raised.value.__cause__.__traceback__
    lines = lines_of(tmp_path, b"1\n\xff\n-3\n4\n")
    with pytest.raises(dp.cache_error, match="record 1 .*not UTF-8"):
        make(lines, parse)
    store = make(lines, parse, skip_bad_records=True)
    assert (samples_of(store), store.bad_records) == ([[1], [4]], 2)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "not iterable"),
        ([], "0 results for 1 records"),
        (["text"], "one dimension"),
        ([[0.5]], "float64"),
        ([[2**31]], "2147483648"),
        ([{"ids": [1]}], "input_ids"),
        ({"input_ids": [[1, 2]], "labels": [[1]]}, "2 input_ids but 1 values in labels"),
    ],
)
def test_wrong_results(make, result, message):
    with pytest.raises(dp.cache_error, match=message):
        make(["a"], lambda texts: result)
